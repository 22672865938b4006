//! A session's side of `locks.adopt`: which requests are served as locks, and in what order.
//!
//! A call's effect is unknown until it has run. So it waits for earlier data commands, as UNLOCK
//! does, and holds back later ones, as LOCK does. Calls on different locks overlap.

use std::rc::Rc;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::channel::oneshot;
use rustc_hash::FxHashMap;

use super::permission::Permission;
use super::transaction::QUEUED;
use super::{AdoptedCall, Session, Step};
use crate::adopt::{self, Call, Target, adopted_key, scripts};
use crate::backend::{Outcome, Recipient, ReplyTo};
use crate::command::{Local, Route, Spec, Transaction as Verb};
use crate::lock::{Caller, CallerState};
use crate::metrics::PoolMetrics;
use crate::resp::{Aggregate, Request, encode, error_text};
use crate::shard::{Fenced, Job, Refusal};

const LEAST_BETWEEN_SWEEPS: usize = 8;
const MIXED: &str = "a transaction on it cannot use other keys or commands, since they are on other servers; send those outside it";

pub struct Adoption {
    client: Rc<adopt::Client>,
    /// The last data command was a call.
    follows_call: bool,
    /// Ends with the latest call on each lock.
    latest: FxHashMap<Vec<u8>, oneshot::Receiver<()>>,
    sweep_at: usize,
}

/// What a request has to do with adopted keys.
pub enum Concern {
    /// It names one.
    Key(Target),
    /// It is inside FENCED, and names one.
    Fenced(Target),
    /// It is, or would join, a transaction on one.
    Transaction,
    Scripts,
}

impl Session {
    /// Costs a pool with no patterns one test.
    #[inline]
    pub(super) fn concern(&mut self, spec: &Spec, request: &Request) -> Option<Concern> {
        match self.settings.locks.adopt.is_empty() && self.adoption.is_none() {
            true => None,
            false => self.find_concern(spec, request),
        }
    }

    fn find_concern(&mut self, spec: &Spec, request: &Request) -> Option<Concern> {
        let (is_open, has_call) = (self.transaction.is_open(), self.transaction.call.is_some());
        let concern = match spec.route {
            Route::Transaction(Verb::Watch) if is_open => None,
            _ if let Some(target) = self.target_of(spec, request) => Some(Concern::Key(target)),
            Route::Transaction(Verb::Watch) if has_call => Some(Concern::Transaction),
            Route::Transaction(Verb::Multi | Verb::Discard)
            | Route::Local(Local::Quit | Local::Reset) => None,
            _ if has_call && is_open => Some(Concern::Transaction),
            Route::Fenced => self.fenced_target(request).map(Concern::Fenced),
            Route::EveryShard(_)
                if matches!(spec.name, "script|load" | "script|exists" | "script|flush") =>
            {
                Some(Concern::Scripts)
            }
            _ => None,
        };
        if let (None, Some(adoption)) = (&concern, &mut self.adoption) {
            self.has_changed_forwarder |= std::mem::take(&mut adoption.follows_call);
        }
        concern
    }

    pub(super) fn adopt(
        &mut self,
        concern: Concern,
        spec: &'static Spec,
        request: Request,
    ) -> Step {
        self.listed().profile().has_secret_values |= !matches!(concern, Concern::Scripts);
        let is_watch = spec.route == Route::Transaction(Verb::Watch);
        let step = match concern {
            Concern::Scripts => return self.manage_scripts(spec, request),
            Concern::Key(target) => self.take_call(target, spec, request),
            Concern::Fenced(target) => Err(self.refusal(
                &target,
                "FENCED guards the shards' keys; send the command without it",
            )),
            Concern::Transaction => match self.transaction.call.take() {
                Some(call) if spec.route != Route::Transaction(Verb::Exec) => {
                    Err(self.refusal(&call.target, MIXED))
                }
                Some(call) if !self.transaction.has_failed => self.exec_call(*call),
                _ => return self.route(spec, request, false),
            },
        };
        step.unwrap_or_else(|refusal| {
            self.transaction.has_failed |= is_watch;
            self.refuse(refusal)
        })
    }

    #[inline]
    fn target_of(&self, spec: &Spec, request: &Request) -> Option<Target> {
        let (key, pattern) = adopted_key(&self.settings.locks.adopt, spec, request)?;
        let (db, home_db) = (
            self.forwarder.dialect().db,
            self.forwarder.shards().home_db(),
        );
        Some(Target::new(key, pattern, db, home_db))
    }

    fn fenced_target(&self, request: &Request) -> Option<Target> {
        let command = Fenced::command_in(request).ok()?;
        match self.permission(&command, false) {
            Permission::Allowed(spec) => self.target_of(spec, &command),
            _ => None,
        }
    }

    fn check_right_to(&self, target: &Target) -> Result<(), Refusal> {
        if self.user.may_lock(&target.name) {
            return Ok(());
        }
        let fault = format!(
            "user {} may not use it, since it is outside its `locks`",
            self.user.name
        );
        Err(target.refuse(&self.pool.metrics, "NOPERM", &fault))
    }

    /// The holder of the locks that it has taken through adopted keys.
    pub fn adopted_caller(&self) -> Option<Rc<CallerState>> {
        self.adoption.as_ref().map(|it| it.client.caller.handle())
    }

    fn take_call(
        &mut self,
        target: Target,
        spec: &'static Spec,
        request: Request,
    ) -> Result<Step, Refusal> {
        self.check_right_to(&target)?;
        let checked = target.check(&self.settings.locks.adopt, spec, &request);
        checked.map_err(|refusal| self.refusal(&target, &refusal.0))?;
        let is_watch = spec.route == Route::Transaction(Verb::Watch);
        let is_transaction = is_watch || self.transaction.is_open();
        // From now on requests are looked at, even if a reload takes the patterns away.
        self.adoption();
        let mut call = match self.transaction.call.take_if(|_| is_transaction) {
            Some(call) if call.target == target => *call,
            None if !is_transaction || !self.transaction.uses_shards() => {
                Call::new(target, self.protocol(), &self.label)
            }
            _ => return Err(self.refusal(&target, MIXED)),
        };
        if is_watch {
            return Ok(self.watch_lock(call));
        }
        let added = call.add(adopt::Step::new(spec, request));
        added.map_err(|refusal| self.refusal(&call.target, &refusal.0))?;
        if !is_transaction {
            return Ok(self.start_call(call));
        }
        self.transaction.call = Some(Box::new(call));
        Ok(Step::Reply(QUEUED))
    }

    fn watch_lock(&mut self, mut call: Call) -> Step {
        let client = Rc::clone(&self.adoption().client);
        let read = async move {
            if call.watched.is_none() {
                call.watched = Some(client.watch(&call.target).await?);
            }
            Ok(call)
        };
        Step::later(read, |session, call| match call {
            Ok(call) => {
                session.transaction.call = Some(Box::new(call));
                Step::Reply(encode::OK)
            }
            Err(refusal) => {
                session.transaction.has_failed = true;
                Step::Reply(refusal)
            }
        })
    }

    fn exec_call(&mut self, mut call: Call) -> Result<Step, Refusal> {
        self.transaction.clear();
        self.check_right_to(&call.target)?;
        (call.is_transaction, call.protocol) = (true, self.protocol());
        Ok(self.start_call(call))
    }

    fn start_call(&mut self, call: Call) -> Step {
        let (forwarder, metrics) = (Rc::clone(&self.forwarder), Arc::clone(&self.pool.metrics));
        let adoption = self.adoption();
        let is_alone = !std::mem::replace(&mut adoption.follows_call, true);
        let (client, (ending, ended)) = (Rc::clone(&adoption.client), oneshot::channel());
        let earlier = adoption.queue_on(&call.target.name, ended);
        let (lock_name, is_unaware) = (call.target.name.clone(), Rc::clone(&call.is_unaware));
        let serve = async move {
            if let Some(earlier) = earlier {
                let _ = earlier.await;
            }
            let served = client.serve(&call).await;
            drop(ending);
            for (spec, request) in call.steps.iter().map(adopt::Step::parts) {
                forwarder.runs_untracked(spec, request);
            }
            for (spec, request) in served.notices {
                let recipient = Rc::new(NoticeReply(Arc::clone(&metrics)));
                Job::new(Rc::clone(&forwarder), spec, request, false)
                    .start(ReplyTo { recipient, tag: 0 });
            }
            served.frame
        };
        let job = Job::elsewhere(Rc::clone(&self.forwarder), Box::pin(serve), is_alone);
        Step::Call(Box::new(AdoptedCall {
            job,
            lock_name,
            is_unaware,
        }))
    }

    /// The proxy cannot tell where a script will run, so both it and the shards keep it. Locks must
    /// work while shards are down, so it then answers for itself.
    fn manage_scripts(&mut self, spec: &'static Spec, request: Request) -> Step {
        let own_reply = match spec.name {
            "script|load" => {
                let script = scripts::load(request.arg(2).unwrap_or_default());
                Some(encode::bulk_reply(hex::encode(script.sha).as_bytes()))
            }
            "script|flush" => {
                scripts::flush();
                Some(encode::OK).filter(|_| self.settings.data.has_no_shards())
            }
            _ => None,
        };
        let (Route::EveryShard(how), false) = (spec.route, self.transaction.is_open()) else {
            return self.queue(spec, request);
        };
        let (forwarder, request) = (Rc::clone(&self.forwarder), request.detached());
        Step::answer(async move {
            forwarder.shards().ready().await;
            let answer = forwarder.ask_every_shard(how, spec, &request).await;
            match own_reply {
                Some(reply) => answer.or(Ok(reply)),
                None if spec.name == "script|exists" => Ok(known_scripts(&request, answer.ok())),
                None => answer,
            }
        })
    }

    fn adoption(&mut self) -> &mut Adoption {
        let recorder = self.recorder();
        let adoption = self.adoption.get_or_insert_with(|| {
            let caller = Caller::new(recorder);
            Box::new(Adoption {
                client: Rc::new(adopt::Client::new(Rc::clone(&self.pool.locks), caller)),
                follows_call: false,
                latest: FxHashMap::default(),
                sweep_at: LEAST_BETWEEN_SWEEPS,
            })
        });
        adoption.client.caller.set_max_hold(self.user.max_hold);
        adoption
    }

    fn refusal(&self, target: &Target, fault: &str) -> Refusal {
        target.refuse(&self.pool.metrics, "ERR", fault)
    }
}

impl Adoption {
    /// Returns the end of the call before this one on that lock.
    fn queue_on(
        &mut self,
        name: &[u8],
        ended: oneshot::Receiver<()>,
    ) -> Option<oneshot::Receiver<()>> {
        if self.latest.len() >= self.sweep_at {
            self.latest.retain(|_, ended| ended.try_recv().is_ok());
            self.sweep_at = self.latest.len() * 2 + LEAST_BETWEEN_SWEEPS;
            self.latest.shrink_to(self.sweep_at);
        }
        self.latest.insert(name.to_vec(), ended)
    }
}

/// For SCRIPT EXISTS: those that the proxy has, and the shards too if they have answered.
fn known_scripts(request: &Request, of_shards: Option<Bytes>) -> Bytes {
    if let Some(error) = of_shards.as_ref().filter(|it| error_text(it).is_some()) {
        return error.clone();
    }
    let mut of_shards = of_shards
        .as_deref()
        .and_then(Aggregate::open)
        .into_iter()
        .flatten();
    let mut reply = BytesMut::new();
    encode::array_header(&mut reply, request.args(2).len());
    for sha in request.args(2) {
        let is_on_shards = of_shards.next().is_none_or(|it| it == b":1\r\n");
        encode::integer(
            &mut reply,
            u8::from(is_on_shards && scripts::find(sha).is_some()),
        );
    }
    reply.freeze()
}

struct NoticeReply(Arc<PoolMetrics>);

impl Recipient for NoticeReply {
    fn deliver(&self, _: u64, outcome: Outcome) {
        if let Some(fault) = error_text(&outcome.unwrap_or_else(|failure| failure.reply())) {
            let (pool, fault) = (&self.0.name, encode::quoted(fault));
            tracing::warn!("pool {pool} could not tell the waiters of an adopted lock: {fault}");
        }
    }
}
