//! Commands whose replies a shard may hold back: BLPOP and its like, and WAIT.

use std::future::pending;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, try_join_all};
use rand::seq::IteratorRandom;
use tokio::sync::watch;

use super::unblock::Unblocker;
use crate::backend::ReplyTo;
use crate::command::{Merge, Route, Spec};
use crate::resp::{Protocol, Request, encode};
use crate::shard::cluster::Redirects;
use crate::shard::dedicated::Dedicated;
use crate::shard::routing::Layout;
use crate::shard::routing::Node;
use crate::shard::{Forwarder, Shards, Stop, merge};

/// How many of a Cluster node's slots WAIT tries, since one may be on the move.
const WAIT_SLOT_TRIES: usize = 3;

/// Why the wait should end, if it should.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Interruption {
    None,
    Drain,
    ClientLeft,
}

type Interrupt = watch::Receiver<Interruption>;

/// Dropping it closes its connection, which cancels the command.
pub struct Blocked {
    run: LocalBoxFuture<'static, bool>,
    interrupt: watch::Sender<Interruption>,
    /// What it answers when its time is up.
    pub timeout_reply: Bytes,
}

impl Blocked {
    pub(in crate::shard) fn start(
        forwarder: Rc<Forwarder>,
        spec: &'static Spec,
        request: Request,
        reply_to: ReplyTo,
    ) -> Self {
        let (interrupt, interrupted) = watch::channel(Interruption::None);
        let timeout_reply = Bytes::from_static(match (spec.name, forwarder.dialect().protocol) {
            ("wait", _) => b":0\r\n",
            ("waitaof", _) => b"*2\r\n:0\r\n:0\r\n",
            (_, Protocol::Resp2) => b"*-1\r\n",
            (_, Protocol::Resp3) => b"_\r\n",
        });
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
        Self {
            run,
            interrupt,
            timeout_reply,
        }
    }

    /// Ends the wait soon. If the shard has already answered, the reply is still delivered.
    pub fn interrupt(&self, has_client_left: bool) {
        let cause = if has_client_left {
            Interruption::ClientLeft
        } else {
            Interruption::Drain
        };
        self.interrupt
            .send_if_modified(|known| std::mem::replace(known, cause) != cause);
    }

    /// Tells whether an outcome was delivered, which fails only after an interruption.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.run.poll_unpin(cx)
    }
}

/// Ends with the first interruption that `matters`.
async fn interruption(interrupt: &Interrupt, matters: fn(Interruption) -> bool) {
    let _ = interrupt.clone().wait_for(|cause| matters(*cause)).await;
}

async fn block(
    forwarder: &Forwarder,
    spec: &Spec,
    request: &Request,
    interrupt: &Interrupt,
) -> Result<Option<Bytes>, Stop> {
    let (mut shards, mut dialect) = (Rc::clone(&forwarder.shards), forwarder.dialect());
    loop {
        let place = shards
            .layout()
            .destination(spec, request, shards.settings.cross_shard)?;
        let mut redirects = Redirects::new(&shards, place)?;
        let reply = loop {
            let node = Rc::clone(&redirects.node);
            let dedicated = Dedicated::take(&node, dialect).await?;
            let command = (redirects.preamble(), request.frame());
            let moved = keys_leave(&shards, &node, spec, request);
            match run(forwarder, dedicated, command, interrupt, moved).await? {
                Some(reply) if redirects.follows_blocked(&reply).await? => {}
                reply => break reply,
            }
        };
        if reply.is_some() {
            forwarder.runs_untracked(spec, request);
        }
        if reply.is_some() || *interrupt.borrow() != Interruption::None {
            return Ok(reply);
        }
        let newest = shards.newest();
        if newest.settings.db != shards.settings.db {
            dialect.db = newest.home_db();
        }
        shards = newest;
    }
}

/// Ends once a reload or an ejection has given the command's keys to another server than `node`,
/// to several, or to another database, where their elements will be pushed from now on. A Cluster
/// redirects its blocked clients itself.
async fn keys_leave(shards: &Rc<Shards>, node: &Node, spec: &Spec, request: &Request) {
    loop {
        let newest = shards.newest();
        newest.ready().await;
        let layout = newest.layout();
        let place = layout.destination(spec, request, newest.settings.cross_shard);
        let is_elsewhere = match place.and_then(|place| layout.node(place)) {
            Ok(owner) => owner.address != node.address,
            Err(refusal) => refusal.starts_with(b"-CROSSSLOT "),
        };
        let is_same_cluster = layout.is_cluster() && Rc::ptr_eq(&newest, shards);
        if !is_same_cluster && !layout.is_random() && is_elsewhere
            || newest.settings.db != shards.settings.db
        {
            return;
        }
        if Rc::ptr_eq(&newest, &shards.newest()) {
            layout.replaced().await;
        }
    }
}

/// Sends a command behind its preamble and waits for the reply. `None` says that the command has
/// ended with no effect, after an interruption or once `moved` has ended.
async fn run(
    forwarder: &Forwarder,
    mut dedicated: Dedicated,
    (preamble, command): (&[Bytes], &Bytes),
    interrupt: &Interrupt,
    moved: impl Future<Output = ()>,
) -> Result<Option<Bytes>, Stop> {
    let client_info = dedicated.send_blocking(preamble, command).await?;
    let unblocker = Unblocker::new(Rc::clone(&dedicated.node), forwarder.links.key, client_info);
    let unblock_if_moved = async {
        moved.await;
        unblocker.unblock().await;
        pending().await
    };
    let fails_to_unblock = async {
        tokio::select! {
            () = interruption(interrupt, |cause| cause != Interruption::None) => {}
            () = unblock_if_moved => {}
        }
        if unblocker.unblock().await {
            pending::<()>().await;
        }
    };
    let reply = tokio::select! {
        biased;
        reply = dedicated.receive_without_timeout() => Some(reply?),
        // Nobody may be left to take an element, so the quickest way is the safest.
        () = interruption(interrupt, |cause| cause == Interruption::ClientLeft) => None,
        () = fails_to_unblock => None,
    };
    let reply = match reply {
        Some(reply) => {
            // A module's error may hold a line break, and then more of it is still to come.
            if !merge::is_error(&reply) && !unblocker.has_asked() {
                dedicated.release();
            }
            Some(reply)
        }
        None => dedicated.half_close().await?,
    };
    Ok(reply.filter(|reply| !unblocker.has_caused(reply)))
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
        run(
            forwarder,
            dedicated,
            (&[], request.frame()),
            interrupt,
            pending(),
        )
        .await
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
