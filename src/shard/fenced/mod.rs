//! FENCED, FENCED_RO and FENCEDALL: run a command unless its shard has seen a higher fence.
//!
//! A reply that passes through Lua is often not the native one. So only the commands whose replies
//! are known to survive run inside the script that checks the fence. Any other runs in a
//! transaction that watches the lock's *tripwire*: a key that never exists, and that the script
//! touches whenever it raises the mark.
//!
//! In a Cluster, a script that names a missing key is put off while its slot is on the move. The
//! tripwire thus also keeps a check from running apart from its marks.

mod fences;

use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;

use crate::backend::{Framing, Outcome, Recipient, ReplyTo};
use crate::command::{Route, Spec};
use crate::config::CrossShard;
use crate::metrics::PoolMetrics;
use crate::resp::{Request, encode};
use crate::shard::cluster::Redirects;
use crate::shard::dedicated::Dedicated;
use crate::shard::merge::is_error;
use crate::shard::routing::Layout;
use crate::shard::routing::Node;
use crate::shard::routing::SendOptions;
use crate::shard::{Answer, Forwarder, Place, Refusal, Stop};
use fences::Fences;

/// A stored format: a new layout needs a new name, and must go on honouring this one.
const MARKS: &str = "fences:v1";
/// Lua's `unpack` fails near 8,000 values.
const MAX_SCRIPTED_ARGS: usize = 4000;
/// A tripped transaction is checked again. It is then STALE, unless the marks were erased or the
/// fence that tripped it was of another namespace.
const MAX_TRIPS: usize = 32;

/// Sent whole each time, since a retry after NOSCRIPT would overtake the client's later commands.
static SCRIPT: LazyLock<String> = LazyLock::new(|| without_comments(include_str!("check.lua")));
static NAMESPACE_SCRIPT: LazyLock<String> =
    LazyLock::new(|| without_comments(include_str!("namespace.lua")) + &SCRIPT);

fn without_comments(lua: &str) -> String {
    let lines = lua.lines().map(str::trim);
    let code = lines.filter(|line| !line.starts_with("--"));
    code.flat_map(|line| [line, "\n"]).collect()
}

pub struct Fenced {
    fences: Fences,
    /// Empty in a pool that has none.
    namespace: String,
    spec: &'static Spec,
    command: Request,
    when_stale: Option<WhenStale>,
}

/// It is given the fence that was refused.
type WhenStale = Rc<dyn Fn(&[u8])>;

impl Fenced {
    /// The command that a FENCED request carries.
    pub fn command_in(request: &Request) -> Result<Request, Refusal> {
        let args = request.args(Fences::command_start(request)?);
        Ok(Request::from_args(&args.collect::<Vec<_>>()))
    }

    /// `spec` and `command` are what `request` carries.
    pub fn new(
        request: &Request,
        spec: &'static Spec,
        command: Request,
        fence_clock: u64,
        namespace: Option<&str>,
    ) -> Result<Self, Refusal> {
        let fences = Fences::parse(request, fence_clock)?;
        let is_data = matches!(spec.route, Route::Keyed | Route::Split(_) | Route::Blocking);
        if !is_data || spec.blocks(&command) || spec.keys(&command).is_empty() {
            return Err(encode::error(format!(
                "ERR FENCED cannot run '{}': it takes a data command that names a key and does \
                 not block",
                spec.name
            )));
        }
        if fences.is_for_reading && !spec.only_reads() {
            return Err(encode::error(format!(
                "ERR FENCED_RO cannot run '{}', which may write; use FENCED under an exclusive lock",
                spec.name
            )));
        }
        Ok(Self {
            fences,
            namespace: namespace.unwrap_or_default().to_owned(),
            spec,
            command,
            when_stale: None,
        })
    }

    /// Of the locks.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.fences.list.iter().map(|(name, _)| &name[..])
    }

    /// `tell` gets the name and the fence of each lock that a STALE is about.
    pub fn when_stale(&mut self, tell: impl Fn(&[u8], u64) + 'static) {
        let fences = self.fences.list.clone();
        self.when_stale = Some(Rc::new(move |refused| {
            for (name, fence) in fences
                .iter()
                .filter(|(_, fence)| fence.as_bytes() == refused)
            {
                tell(name, fence.parse().unwrap_or(0));
            }
        }));
    }

    pub fn count_in(&self, forwarder: &Forwarder) {
        let metrics = &forwarder.shards.metrics;
        if self.fences.is_for_reading {
            metrics.fenced_reads.increment();
        } else if self.fences.list.len() > 1 {
            metrics.fenced_under_several.increment();
        }
    }

    /// If so, it is a [`crate::shard::Job`]. If not, it needs [`Self::transact`].
    pub fn is_scripted(&self) -> bool {
        self.spec.survives_lua && self.command.count() <= MAX_SCRIPTED_ARGS
    }

    pub(super) fn is_large(&self) -> bool {
        SendOptions::is_large(&self.command)
    }

    pub(super) fn send(&self, forwarder: &Forwarder, reply_to: ReplyTo) {
        let layout = forwarder.shards.layout();
        let place = match self.place(&layout) {
            Ok(place) => place,
            Err(refusal) => return reply_to.deliver(Ok(refusal)),
        };
        let script = self.script(&layout, place, self.command.args(0));
        let metrics = Arc::clone(&forwarder.shards.metrics);
        let recipient = Rc::new(ScriptReply {
            metrics,
            when_stale: self.when_stale.clone(),
            client: reply_to.recipient,
        });
        forwarder.send(
            &layout,
            place,
            &script,
            SendOptions::trusted(&self.command, true),
            ReplyTo {
                recipient,
                tag: reply_to.tag,
            },
        );
    }

    pub async fn transact(&self, forwarder: &Forwarder) -> Answer {
        let layout = forwarder.shards.layout();
        let place = self.place(&layout)?;
        let opening = self.opening(&layout, place);
        let mut redirects = Redirects::new(&forwarder.shards, place)?;
        forwarder.runs_untracked(self.spec, &self.command);
        let mut trips = 0;
        while trips < MAX_TRIPS {
            match self.attempt(forwarder, &redirects.node, &opening).await {
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) => trips += 1,
                Err(Stop::Refused(reply)) if redirects.follows(&reply).await? => {}
                Err(Stop::Refused(reply)) => {
                    return Ok(counted(&forwarder.shards.metrics, &self.when_stale, reply));
                }
                Err(failed) => return Err(failed),
            }
        }
        Ok(encode::error(
            "ERR this lock's fence mark keeps changing; the command has not run",
        ))
    }

    /// The command's reply, or `None` if the tripwire stopped it.
    async fn attempt(
        &self,
        forwarder: &Forwarder,
        node: &Rc<Node>,
        opening: &[Bytes],
    ) -> Result<Option<Bytes>, Stop> {
        let mut dedicated = Dedicated::take(node, forwarder.dialect()).await?;
        dedicated.demand(opening).await?;
        let closing = [self.command.frame().clone(), encode::command(&["EXEC"])];
        let framing = Framing::checked_if(self.spec.may_garble);
        let replies = dedicated.exchange(&closing, framing).await?;
        if let Some(error) = replies.iter().find(|reply| is_error(reply)) {
            return Err(error.clone().into());
        }
        dedicated.release();
        let results = replies.last().filter(|reply| reply.starts_with(b"*1\r\n"));
        Ok(results.map(|results| results.slice(4..)))
    }

    /// The first check raises the mark, which would trip our own watch. The second sees any raise
    /// that came before the watch did.
    fn opening(&self, layout: &Layout, place: Place) -> Vec<Bytes> {
        let check = self.script(layout, place, std::iter::empty());
        let watch = [vec![b"WATCH".to_vec()], self.tripwires(layout, place)].concat();
        let watch = encode::command(&watch);
        vec![check.clone(), watch, check, encode::command(&["MULTI"])]
    }

    fn script<'a>(
        &self,
        layout: &Layout,
        place: Place,
        command: impl Iterator<Item = &'a [u8]>,
    ) -> Bytes {
        let (marks, tripwires) = (layout.own_key(MARKS, place), self.tripwires(layout, place));
        let key_count = (1 + tripwires.len() + self.keys().count()).to_string();
        let lock_count = tripwires.len().to_string();
        let script = match self.namespace.is_empty() {
            true => &*SCRIPT,
            false => &*NAMESPACE_SCRIPT,
        };
        let mut args = vec![b"EVAL", script.as_bytes(), key_count.as_bytes()];
        args.push(marks.as_bytes());
        args.extend(tripwires.iter().map(Vec::as_slice).chain(self.keys()));
        let access = if self.fences.is_for_reading {
            "read"
        } else {
            "write"
        };
        args.extend([&self.namespace, access, &lock_count].map(str::as_bytes));
        for (name, fence) in &self.fences.list {
            args.extend([name, fence.as_bytes()]);
        }
        for arg in command {
            args.push(arg);
        }
        encode::command(&args)
    }

    fn tripwires(&self, layout: &Layout, place: Place) -> Vec<Vec<u8>> {
        let marks = layout.own_key(MARKS, place);
        let tripwire = |name| [marks.as_bytes(), b":tripwire:", name].concat();
        self.names().map(tripwire).collect()
    }

    fn keys(&self) -> impl Iterator<Item = &[u8]> {
        let indexes = self.spec.keys(&self.command).into_iter();
        indexes.filter_map(|index| self.command.arg(index))
    }

    fn place(&self, layout: &Layout) -> Result<Place, Refusal> {
        let place = layout.place_of(self.spec, &self.command, CrossShard::Refuse)?;
        let place = place.unwrap_or_default();
        self.keys()
            .try_for_each(|key| layout.check_at_home(key, place))?;
        Ok(place)
    }
}

struct ScriptReply {
    metrics: Arc<PoolMetrics>,
    when_stale: Option<WhenStale>,
    client: Rc<dyn Recipient>,
}

impl Recipient for ScriptReply {
    fn deliver(&self, tag: u64, outcome: Outcome) {
        let native = |reply: Bytes| match reply.starts_with(b"+:") {
            // An integer too large for Lua comes as a status.
            true => reply.slice(1..),
            false => counted(&self.metrics, &self.when_stale, reply),
        };
        self.client.deliver(tag, outcome.map(native));
    }
}

fn counted(metrics: &PoolMetrics, when_stale: &Option<WhenStale>, reply: Bytes) -> Bytes {
    if let Some(rest) = reply.strip_prefix(b"-STALE fence ") {
        metrics.stale_refusals.increment();
        let fence = rest.split(|byte| *byte == b' ').next().unwrap_or_default();
        when_stale.iter().for_each(|tell| tell(fence));
    }
    reply
}
