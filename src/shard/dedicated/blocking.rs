//! Commands whose replies a shard may hold back: BLPOP and its like, and WAIT.

use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, try_join_all};
use rand::seq::IteratorRandom;
use tokio::sync::watch;

use crate::backend::ReplyTo;
use crate::command::{Merge, Route, Spec};
use crate::resp::{Request, encode};
use crate::shard::cluster::Redirects;
use crate::shard::dedicated::Dedicated;
use crate::shard::routing::Layout;
use crate::shard::routing::Node;
use crate::shard::{Forwarder, Stop, merge};

/// How many of a Cluster node's slots WAIT tries, since one may be on the move.
const WAIT_SLOT_TRIES: usize = 3;

type Interrupt = watch::Receiver<bool>;

/// Dropping it closes its connection, which cancels the command.
pub struct Blocked {
    run: LocalBoxFuture<'static, bool>,
    interrupt: watch::Sender<bool>,
}

impl Blocked {
    pub(in crate::shard) fn start(
        forwarder: Rc<Forwarder>,
        spec: &'static Spec,
        request: Request,
        reply_to: ReplyTo,
    ) -> Self {
        let (interrupt, interrupted) = watch::channel(false);
        let run = Box::pin(async move {
            let reply = match spec.route {
                Route::Wait => wait(&forwarder, &request, &interrupted).await,
                _ => block(&forwarder, spec, &request, &interrupted).await,
            };
            let outcome = reply
                .transpose()
                .map(|reply| reply.or_else(Stop::into_outcome));
            outcome.map(|outcome| reply_to.deliver(outcome)).is_some()
        });
        Self { run, interrupt }
    }

    /// Ends the wait soon. If the shard has already answered, the reply is still delivered.
    pub fn interrupt(&self) {
        self.interrupt
            .send_if_modified(|is_so| !std::mem::replace(is_so, true));
    }

    /// Tells whether an outcome was delivered, which fails only after an interruption.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.run.poll_unpin(cx)
    }
}

async fn interruption(interrupt: &Interrupt) {
    let _ = interrupt.clone().wait_for(|is_so| *is_so).await;
}

async fn block(
    forwarder: &Forwarder,
    spec: &Spec,
    request: &Request,
    interrupt: &Interrupt,
) -> Result<Option<Bytes>, Stop> {
    let place = forwarder.destination(&forwarder.shards.layout(), spec, request)?;
    let mut redirects = Redirects::new(&forwarder.shards, place)?;
    loop {
        let mut dedicated = Dedicated::take(&redirects.node, forwarder.dialect()).await?;
        dedicated.demand(redirects.preamble()).await?;
        dedicated.queue(request.frame());
        match dedicated.block(interruption(interrupt)).await? {
            Some(reply) if redirects.follows(&reply).await? => {}
            reply => return Ok(reply),
        }
    }
}

/// The fewest replicas that any shard has.
async fn wait(
    forwarder: &Forwarder,
    request: &Request,
    interrupt: &Interrupt,
) -> Result<Option<Bytes>, Stop> {
    let layout = forwarder.shards.layout();
    let wait_on = async |node| {
        let mut dedicated = Dedicated::take(node, forwarder.dialect()).await?;
        catch_up(&layout, node, &mut dedicated).await?;
        dedicated.queue(request.frame());
        dedicated
            .block(interruption(interrupt))
            .await
            .map_err(Stop::Failed)
    };
    let replies = try_join_all(layout.every_node()?.iter().map(wait_on)).await?;
    let replies: Option<Vec<Bytes>> = replies.into_iter().collect();
    Ok(replies.map(|replies| merge::merge(Merge::Least, &replies)))
}

/// WAIT covers only what was written before its own connection's last write, and the client's
/// writes went along a shared one. So this connection writes too, and leaves nothing behind.
async fn catch_up(layout: &Layout, node: &Rc<Node>, dedicated: &mut Dedicated) -> Result<(), Stop> {
    let mut written = Ok(());
    for place in layout
        .places_of(node)
        .choose_multiple(&mut rand::rng(), WAIT_SLOT_TRIES)
    {
        let key = layout.own_key("wait", place);
        let write = [
            encode::command(&["SET", &key, ""]),
            encode::command(&["DEL", &key]),
        ];
        written = dedicated.demand(&write).await;
        if !matches!(written, Err(Stop::Refused(_))) {
            break;
        }
    }
    written
}
