//! MULTI and WATCH. Commands wait in the proxy, and reach their one shard together, at EXEC.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::{join_all, try_join_all};

use super::cluster::{Chase, is_redirection};
use super::layout::Layout;
use super::merge::{self, is_error};
use super::node::Node;
use super::pinned::Pinned;
use super::{Answer, Lane, Place, Refusal, Shards, Stop};
use crate::backend::Framing;
use crate::command::{Route, Session, Spec, Topic};
use crate::config::CrossShard;
use crate::resp::{Aggregate, Limits, Protocol, Request, encode};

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
    guard: Option<Guard>,
}

struct Guard {
    pinned: Pinned,
    preamble: &'static [Bytes],
}

impl Watch {
    /// Adds a WATCH command's keys to those that are watched already.
    pub async fn add(
        earlier: Option<Self>,
        lane: &Lane,
        spec: &Spec,
        request: &Request,
    ) -> Result<Self, Stop> {
        let layout = lane.shards.layout();
        let place = layout.place_of(spec, request, CrossShard::Refuse)?;
        let Some(mut watch) = earlier else {
            return Self::begin(lane, place.unwrap_or_default(), request).await;
        };
        layout.together(Some(watch.place), place)?;
        if let Some(Guard { pinned, preamble }) = &mut watch.guard {
            pinned.adopt(lane.dialect()).await?;
            match pinned
                .demand(&[*preamble, &[request.frame().clone()]].concat())
                .await
            {
                Err(Stop::Refused(reply)) if is_redirection(&reply) => watch.guard = None,
                other => other?,
            }
        }
        Ok(watch)
    }

    async fn begin(lane: &Lane, place: Place, request: &Request) -> Result<Self, Stop> {
        let mut chase = Chase::new(&lane.shards, place)?;
        loop {
            let mut pinned = Pinned::take(&chase.node, lane.dialect()).await?;
            let preamble = chase.preamble();
            match pinned
                .demand(&[preamble, &[request.frame().clone()]].concat())
                .await
            {
                Err(Stop::Refused(reply)) if chase.follows(&reply).await? => continue,
                other => other?,
            }
            let (shards, guard) = (Rc::clone(&lane.shards), Some(Guard { pinned, preamble }));
            return Ok(Self {
                shards,
                place,
                guard,
            });
        }
    }

    /// Gives the connection back, in the background.
    pub fn end(self) {
        if let Some(guard) = self.guard {
            tokio::task::spawn_local(guard.pinned.release_after("UNWATCH"));
        }
    }

    /// The connection, if it still guards the keys and is the right one for commands in `place`.
    fn into_guard(self, lane: &Lane, place: Option<Place>) -> Option<Guard> {
        let layout = lane.shards.layout();
        let mut guard = self.guard?;
        let is_in_place = Rc::ptr_eq(&self.shards, &lane.shards)
            && layout.together(Some(self.place), place).is_ok();
        (is_in_place && guard.pinned.is_open()).then_some(guard)
    }
}

/// The commands since MULTI.
#[derive(Default)]
pub struct Batch {
    commands: Vec<(&'static Spec, Request)>,
    place: Option<Place>,
    bytes: usize,
}

impl Batch {
    pub fn push(
        &mut self,
        lane: &Lane,
        watch: Option<&Watch>,
        spec: &'static Spec,
        request: Request,
    ) -> Result<(), Refusal> {
        let layout = lane.shards.layout();
        let so_far = self.place.or(watch.map(|watch| watch.place));
        self.place = layout.together(so_far, place_of(lane, &layout, spec, &request)?)?;
        self.bytes += request.frame().len() + OVERHEAD_BYTES;
        if self.bytes > MAX_BYTES {
            let text = format!("ERR the transaction is too large (the limit is {MAX_BYTES} bytes)");
            return Err(encode::error(text));
        }
        self.commands.push((spec, request.detached()));
        Ok(())
    }

    pub async fn run(&self, lane: &Lane, watch: Option<Watch>) -> Answer {
        // Found again, since the shards may have changed while the commands came in.
        let layout = lane.shards.layout();
        let place = self
            .commands
            .iter()
            .try_fold(None, |place, (spec, request)| {
                layout.together(place, place_of(lane, &layout, spec, request)?)
            })?;
        match (watch, place) {
            (Some(watch), _) => self.run_watched(lane, watch.into_guard(lane, place)).await,
            (None, _) if self.commands.is_empty() => Ok(Bytes::from_static(b"*0\r\n")),
            (None, Some(place)) => self.run_unwatched(lane, place).await,
            (None, None) => self.run_unwatched(lane, layout.any_place()?).await,
        }
    }

    /// The argument of the last SELECT that succeeded, given EXEC's reply.
    pub fn selected(&self, reply: &[u8]) -> Option<&[u8]> {
        let results = self.commands.iter().zip(Aggregate::open(reply)?);
        let selects = results.filter(|((spec, _), result)| is_select(spec) && !is_error(result));
        selects.last()?.0.1.arg(1)
    }

    async fn run_watched(&self, lane: &Lane, guard: Option<Guard>) -> Answer {
        if let Some(Guard {
            mut pinned,
            preamble,
        }) = guard
        {
            pinned.adopt(lane.dialect()).await?;
            let reply = self.run_pinned(pinned, preamble).await?;
            if !(lane.shards.cluster.is_some() && is_redirection(&reply)) {
                return Ok(reply);
            }
            lane.shards.doubt_layout();
        }
        Ok(Bytes::from_static(match lane.dialect().protocol {
            Protocol::Resp2 => b"*-1\r\n",
            Protocol::Resp3 => b"_\r\n",
        }))
    }

    async fn run_unwatched(&self, lane: &Lane, place: Place) -> Answer {
        let mut chase = Chase::new(&lane.shards, place)?;
        loop {
            let reply = if self.selects() {
                let pinned = Pinned::take(&chase.node, lane.dialect()).await?;
                self.run_pinned(pinned, chase.preamble()).await?
            } else {
                self.run_shared(&chase.node, lane, chase.preamble()).await?
            };
            if !chase.follows(&reply).await? {
                return Ok(reply);
            }
        }
    }

    async fn run_shared(&self, node: &Node, lane: &Lane, preamble: &[Bytes]) -> Answer {
        check_multi(node, lane).await?;
        let frames = [preamble, &[MULTI]]
            .concat()
            .into_iter()
            .chain(self.closing());
        let calls = node
            .link(lane.track)
            .call_together(&frames.collect::<Vec<_>>(), self.framing());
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

    async fn run_pinned(&self, mut pinned: Pinned, preamble: &[Bytes]) -> Answer {
        // Nobody else waits on this connection, so the commands can wait for MULTI's answer.
        pinned.demand(&[preamble, &[MULTI]].concat()).await?;
        let closing: Vec<Bytes> = self.closing().collect();
        let reply = conclusion(pinned.exchange(&closing, self.framing()).await?);
        if !self.selects() && !is_error(&reply) {
            pinned.release();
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
    spec.route == Route::Session(Session::Select)
}

fn place_of(
    lane: &Lane,
    layout: &Layout,
    spec: &Spec,
    request: &Request,
) -> Result<Option<Place>, Refusal> {
    match spec.route {
        Route::Split(_) => layout.place_of(spec, request, CrossShard::Refuse),
        Route::Publish(Topic::ShardChannel) if layout.is_cluster() => {
            layout.locate(request.arg(1).unwrap_or_default()).map(Some)
        }
        _ => layout.place_of(spec, request, lane.shards.settings.cross_shard),
    }
}

/// Where an ACL forbids MULTI, the commands sent behind it would run one by one.
async fn check_multi(node: &Node, lane: &Lane) -> Result<(), Stop> {
    let took_multi_at = node.took_multi_at.get();
    if took_multi_at.is_none_or(|at| at.elapsed() > MULTI_TRUST) {
        let replies = try_join_all(
            node.link(lane.track)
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
