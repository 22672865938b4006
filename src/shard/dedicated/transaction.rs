//! MULTI and WATCH. Commands wait in the proxy, and reach their one shard together, at EXEC.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{join_all, try_join_all};

use crate::backend::Framing;
use crate::command::{Local, Route, Spec, Topic};
use crate::config::CrossShard;
use crate::memory::Charge;
use crate::resp::{Aggregate, Limits, Protocol, Request, encode};
use crate::shard::cluster::{Redirects, is_redirection};
use crate::shard::dedicated::Dedicated;
use crate::shard::merge::{self, is_error};
use crate::shard::routing::Layout;
use crate::shard::routing::Node;
use crate::shard::{Answer, Forwarder, Place, Refusal, Shards, Stop};

const MULTI: Bytes = Bytes::from_static(b"*1\r\n$5\r\nMULTI\r\n");
const EXEC: Bytes = Bytes::from_static(b"*1\r\n$4\r\nEXEC\r\n");
const MAX_BYTES: usize = Limits::NORMAL.request_bytes;
/// What keeping a command costs beyond its own bytes.
const OVERHEAD_BYTES: usize = 128;
/// How long a shard that has accepted MULTI is trusted to do so again. Asking costs a round trip.
const MULTI_TRUST: Duration = Duration::from_millis(100);

/// The keys that a client watches.
pub struct Watch {
    shards: Rc<Shards>,
    place: Place,
    /// `None` once the watch is broken, which counts as a change of its keys.
    watcher: Option<Watcher>,
}

struct Watcher {
    dedicated: Dedicated,
    preamble: &'static [Bytes],
}

impl Watch {
    /// Adds a WATCH command's keys to those that are watched already.
    pub async fn add(
        earlier: Option<Self>,
        forwarder: &Forwarder,
        spec: &Spec,
        request: &Request,
    ) -> Result<Self, Stop> {
        let layout = forwarder.shards.layout();
        let place = layout.place_of(spec, request, CrossShard::Refuse)?;
        let Some(mut watch) = earlier else {
            return Self::begin(forwarder, place.unwrap_or_default(), request).await;
        };
        layout.together(Some(watch.place), place)?;
        if let Some(Watcher {
            dedicated,
            preamble,
        }) = &mut watch.watcher
        {
            dedicated.adopt(forwarder.dialect()).await?;
            match dedicated
                .demand(&[*preamble, &[request.frame().clone()]].concat())
                .await
            {
                Err(Stop::Refused(reply)) if is_redirection(&reply) => watch.watcher = None,
                other => other?,
            }
        }
        Ok(watch)
    }

    async fn begin(forwarder: &Forwarder, place: Place, request: &Request) -> Result<Self, Stop> {
        let mut redirects = Redirects::new(&forwarder.shards, place)?;
        loop {
            let mut dedicated = Dedicated::take(&redirects.node, forwarder.dialect()).await?;
            let preamble = redirects.preamble();
            match dedicated
                .demand(&[preamble, &[request.frame().clone()]].concat())
                .await
            {
                Err(Stop::Refused(reply)) if redirects.follows(&reply).await? => continue,
                other => other?,
            }
            let (shards, watcher) = (
                Rc::clone(&forwarder.shards),
                Some(Watcher {
                    dedicated,
                    preamble,
                }),
            );
            return Ok(Self {
                shards,
                place,
                watcher,
            });
        }
    }

    /// Gives the connection back, in the background.
    pub fn end(self) {
        if let Some(watcher) = self.watcher {
            tokio::task::spawn_local(watcher.dedicated.release_after("UNWATCH"));
        }
    }

    /// The connection, if it still guards the keys and is the right one for commands in `place`.
    fn into_watcher(self, forwarder: &Forwarder, place: Option<Place>) -> Option<Watcher> {
        let layout = forwarder.shards.layout();
        let mut watcher = self.watcher?;
        let is_in_place = Rc::ptr_eq(&self.shards, &forwarder.shards)
            && layout.together(Some(self.place), place).is_ok();
        (is_in_place && watcher.dedicated.is_open()).then_some(watcher)
    }
}

/// The commands since MULTI.
#[derive(Default)]
pub struct QueuedCommands {
    commands: Vec<(&'static Spec, Request)>,
    place: Option<Place>,
    bytes: usize,
    kept_bytes: usize,
    charge: Charge,
}

impl QueuedCommands {
    pub fn count(&self) -> usize {
        self.commands.len()
    }

    pub fn push(
        &mut self,
        forwarder: &Forwarder,
        watch: Option<&Watch>,
        spec: &'static Spec,
        request: Request,
    ) -> Result<(), Refusal> {
        let layout = forwarder.shards.layout();
        let so_far = self.place.or(watch.map(|watch| watch.place));
        self.place = layout.together(so_far, place_of(forwarder, &layout, spec, &request)?)?;
        self.bytes += request.frame().len() + OVERHEAD_BYTES;
        if self.bytes > MAX_BYTES {
            let text = format!("ERR the transaction is too large (the limit is {MAX_BYTES} bytes)");
            return Err(encode::error(text));
        }
        self.kept_bytes += request.kept_bytes() + OVERHEAD_BYTES;
        self.charge.set(self.kept_bytes);
        self.commands.push((spec, request.detached()));
        Ok(())
    }

    pub async fn run(&self, forwarder: &Forwarder, watch: Option<Watch>) -> Answer {
        let answer = self.run_in_place(forwarder, watch).await;
        if let Err(Stop::Failed(failure)) = &answer
            && let Some(busy) = failure.cause.busy_reply()
        {
            return Ok(encode::error(format!(
                "EXECABORT Transaction discarded because of: {busy}"
            )));
        }
        answer
    }

    async fn run_in_place(&self, forwarder: &Forwarder, watch: Option<Watch>) -> Answer {
        // Found again, since the shards may have changed while the commands came in.
        let layout = forwarder.shards.layout();
        let place = self
            .commands
            .iter()
            .try_fold(None, |place, (spec, request)| {
                layout.together(place, place_of(forwarder, &layout, spec, request)?)
            })?;
        match (watch, place) {
            (Some(watch), _) => {
                self.run_watched(forwarder, watch.into_watcher(forwarder, place))
                    .await
            }
            (None, _) if self.commands.is_empty() => Ok(Bytes::from_static(b"*0\r\n")),
            (None, Some(place)) => self.run_unwatched(forwarder, place).await,
            (None, None) => self.run_unwatched(forwarder, layout.any_place()?).await,
        }
    }

    /// The argument of the last SELECT that succeeded, given EXEC's reply.
    pub fn selected(&self, reply: &[u8]) -> Option<&[u8]> {
        let results = self.commands.iter().zip(Aggregate::open(reply)?);
        let selects = results.filter(|((spec, _), result)| is_select(spec) && !is_error(result));
        selects.last()?.0.1.arg(1)
    }

    async fn run_watched(&self, forwarder: &Forwarder, watcher: Option<Watcher>) -> Answer {
        if let Some(Watcher {
            mut dedicated,
            preamble,
        }) = watcher
        {
            dedicated.adopt(forwarder.dialect()).await?;
            let reply = self.run_dedicated(forwarder, dedicated, preamble).await?;
            if !(forwarder.shards.cluster.is_some() && is_redirection(&reply)) {
                return Ok(reply);
            }
            forwarder.shards.request_layout_refresh();
        }
        Ok(Bytes::from_static(match forwarder.dialect().protocol {
            Protocol::Resp2 => b"*-1\r\n",
            Protocol::Resp3 => b"_\r\n",
        }))
    }

    async fn run_unwatched(&self, forwarder: &Forwarder, place: Place) -> Answer {
        let mut redirects = Redirects::new(&forwarder.shards, place)?;
        loop {
            let reply = if self.selects() {
                let dedicated = Dedicated::take(&redirects.node, forwarder.dialect()).await?;
                self.run_dedicated(forwarder, dedicated, redirects.preamble())
                    .await?
            } else {
                self.run_shared(&redirects.node, forwarder, redirects.preamble())
                    .await?
            };
            if !redirects.follows(&reply).await? {
                return Ok(reply);
            }
        }
    }

    async fn run_shared(
        &self,
        node: &Rc<Node>,
        forwarder: &Forwarder,
        preamble: &[Bytes],
    ) -> Answer {
        check_multi(node, forwarder).await?;
        let frames: Vec<Bytes> = [MULTI].into_iter().chain(self.closing()).collect();
        let calls = forwarder
            .links
            .call_together(node, preamble, &frames, self.framing());
        let mut outcomes = join_all(calls).await;
        // Only EXEC's outcome tells whether anything may have run.
        if let Some(Err(failure)) = outcomes.pop_if(|last| last.is_err()) {
            return Err(failure.into());
        }
        let replies: Vec<Bytes> = outcomes.into_iter().collect::<Result<_, _>>()?;
        if let Some(refusal) = replies.get(preamble.len()).filter(|reply| is_error(reply)) {
            node.took_multi_at.set(None);
            let text = b"-ERR the shard refused MULTI, so the commands may have run one by one: ";
            return Ok([text, &refusal[1..]].concat().into());
        }
        Ok(conclusion(replies))
    }

    async fn run_dedicated(
        &self,
        forwarder: &Forwarder,
        mut dedicated: Dedicated,
        preamble: &[Bytes],
    ) -> Answer {
        for (spec, request) in &self.commands {
            forwarder.runs_untracked(spec, request);
        }
        // Nobody else waits on this connection, so the commands can wait for MULTI's answer.
        dedicated.demand(&[preamble, &[MULTI]].concat()).await?;
        let closing: Vec<Bytes> = self.closing().collect();
        let reply = conclusion(dedicated.exchange(&closing, self.framing()).await?);
        if !self.selects() && !is_error(&reply) {
            dedicated.release();
        }
        Ok(reply)
    }

    fn selects(&self) -> bool {
        self.commands.iter().any(|(spec, _)| is_select(spec))
    }

    fn framing(&self) -> Framing {
        Framing::checked_if(self.commands.iter().any(|(spec, _)| spec.may_garble))
    }

    /// What follows MULTI.
    fn closing(&self) -> impl Iterator<Item = Bytes> {
        let frames = self.commands.iter().map(|(_, request)| request.frame());
        frames.cloned().chain([EXEC])
    }
}

fn is_select(spec: &Spec) -> bool {
    spec.route == Route::Local(Local::Select)
}

fn place_of(
    forwarder: &Forwarder,
    layout: &Layout,
    spec: &Spec,
    request: &Request,
) -> Result<Option<Place>, Refusal> {
    match spec.route {
        Route::Split(_) => layout.place_of(spec, request, CrossShard::Refuse),
        Route::Publish(Topic::ShardChannel) if layout.is_cluster() => {
            layout.locate(request.arg(1).unwrap_or_default()).map(Some)
        }
        _ => layout.place_of(spec, request, forwarder.shards.settings.cross_shard),
    }
}

/// Where an ACL forbids MULTI, the commands sent behind it would run one by one.
async fn check_multi(node: &Node, forwarder: &Forwarder) -> Result<(), Stop> {
    let took_multi_at = node.took_multi_at.get();
    if took_multi_at.is_none_or(|at| at.elapsed() > MULTI_TRUST) {
        let replies = try_join_all(
            node.link(forwarder.links.key)
                .call_together(&[MULTI, EXEC], Framing::Trusted),
        );
        let replies = replies.await.map_err(Stop::before_sending)?;
        merge::first_error(&replies).map_or(Ok(()), Err)?;
        node.took_multi_at.set(Some(Instant::now()));
    }
    Ok(())
}

/// EXEC's reply. If the shard refused a queued command, that error tells more: the client was told
/// QUEUED, and has not seen it.
fn conclusion(mut replies: Vec<Bytes>) -> Bytes {
    let reply = replies.pop().unwrap_or_default();
    match merge::first_error(&replies).filter(|_| reply.starts_with(b"-EXECABORT")) {
        Some(cause) if is_redirection(&cause) => cause,
        Some(cause) => [
            b"-EXECABORT Transaction discarded because of: ",
            &cause[1..],
        ]
        .concat()
        .into(),
        None => reply,
    }
}
