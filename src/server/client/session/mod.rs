//! What each request means, given what the client has said so far.

mod adoption;
mod catalog;
mod clients;
mod info;
mod listings;
mod login;
mod operator;
mod permission;
mod preview;
mod pubsub;
mod pushes;
mod repeats;
mod step;
mod tracking;
mod tracking_options;
mod transaction;

use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;

use crate::backend::Dialect;
use crate::command::{self, Route, Spec};
use crate::config::User;
use crate::diagnosis::Client;
use crate::resp::{Limits, Protocol, Request, encode};
use crate::server::client::recorder::Recorder;
use crate::server::inspection::inspect;
use crate::server::pool::Pool;
use crate::shard::{
    Fenced, Forwarder, Job, Refusal, Stop, Subscriber, is_plain_read, replica_forwarder,
};
use crate::users::Narrowing;
use crate::{config, lock};
use adoption::Adoption;
use clients::{Listing, Replying};
use login::Login;
use permission::Permission;
pub use preview::Preview;
pub use step::{AdoptedCall, Later, Passing, Step};
use tracking::Tracking;
use transaction::Transaction;

pub struct Session {
    listing: Listing,
    recorder: Rc<Recorder>,
    pool: Rc<Pool>,
    settings: Arc<config::Pool>,
    generation: u64,
    /// It outlasts a RESET, as the connection's locks do. It has no rights before the first login.
    user: Arc<User>,
    login: Login,
    is_authenticated: bool,
    /// Spares most clients the checks of their rights.
    is_unrestricted: bool,
    /// Of the last request, if that was a command that it may give.
    spec: Option<&'static Spec>,
    /// The default OWNER of its locks.
    label: Rc<[u8]>,
    forwarder: Rc<Forwarder>,
    /// The next data command uses other connections than the last, and must not overtake it.
    has_changed_forwarder: bool,
    /// For plain reads, in a pool with `read_from`.
    to_replicas: Option<Rc<Forwarder>>,
    /// The next command for a master must wait for such a read, which could otherwise see its effect.
    has_read_from_replica: bool,
    transaction: Transaction,
    /// Set once it has used an adopted key.
    adoption: Option<Box<Adoption>>,
    subscriber: Option<Box<Subscriber>>,
    tracking: Option<Box<Tracking>>,
    /// Whether its inbox knows whom to wake.
    has_set_waker: bool,
    replying: Replying,
    /// The next reply confirms a change of subscriptions, which CLIENT REPLY does not silence.
    is_reply_a_push: bool,
}

impl Session {
    pub fn new(pool: Rc<Pool>, peer: &str, task: Waker) -> Self {
        let (settings, shards) = (pool.settings(), pool.shards());
        let listing = Listing::new(&pool, peer, task);
        let dialect = Dialect {
            db: shards.home_db(),
            protocol: Protocol::Resp2,
        };
        let forwarder = Forwarder::new(shards, dialect, listing.client.id, None);
        listing.client.profile().dialect = dialect;
        let mut session = Self {
            generation: pool.generation(),
            user: login::nobody(),
            login: Login::Never,
            is_authenticated: false,
            is_unrestricted: false,
            spec: None,
            label: peer.as_bytes().into(),
            to_replicas: replica_forwarder(&forwarder),
            has_read_from_replica: false,
            forwarder,
            has_changed_forwarder: false,
            transaction: Transaction::default(),
            adoption: None,
            subscriber: None,
            tracking: None,
            has_set_waker: false,
            replying: Replying::On,
            is_reply_a_push: false,
            recorder: Rc::new(Recorder::new(&pool, &listing.client)),
            listing,
            settings,
            pool,
        };
        session.log_out();
        session
    }

    pub fn id(&self) -> u64 {
        self.listing.client.id
    }

    #[inline]
    pub fn listed(&self) -> &Arc<Client> {
        &self.listing.client
    }

    pub fn recorder(&self) -> Rc<Recorder> {
        Rc::clone(&self.recorder)
    }

    #[inline]
    pub fn user(&self) -> &User {
        &self.user
    }

    #[inline]
    pub fn spec(&self) -> Option<&'static Spec> {
        self.spec
    }

    /// Whether the shards send it things unasked.
    pub fn is_listening(&self) -> bool {
        self.subscriber.is_some() || self.tracking.is_some()
    }

    #[inline]
    pub fn is_authenticated(&self) -> bool {
        self.is_authenticated
    }

    #[inline]
    pub fn limits(&self) -> &'static Limits {
        if self.is_authenticated {
            &Limits::NORMAL
        } else {
            &Limits::BEFORE_AUTH
        }
    }

    /// Tells what a reload has taken from its user, or `None` if that has been removed.
    #[inline]
    pub fn follow_reload(&mut self) -> Option<Narrowing> {
        match self.generation == self.pool.generation() {
            true => Some(Narrowing::default()),
            false => self.take_new_settings(),
        }
    }

    #[inline]
    pub fn accept(&mut self, request: Request) -> Step {
        if self.tracking.is_some() {
            self.advance_caching(&request);
        }
        self.interpret(request, true)
    }

    /// A request that `may_ask` can be put off until a shard has told what is needed to route it.
    #[inline]
    fn interpret(&mut self, request: Request, may_ask: bool) -> Step {
        let permission = self.permission(&request, may_ask);
        self.spec = match permission {
            Permission::Allowed(spec) => Some(spec),
            _ => None,
        };
        match permission {
            Permission::Allowed(spec) if let Some(concern) = self.concern(spec, &request) => {
                self.adopt(concern, spec, request)
            }
            Permission::Allowed(spec) if may_ask && self.must_await_shards(spec) => {
                let shards = Rc::clone(self.forwarder.shards());
                Step::later(async move { shards.ready().await }, |session, ()| {
                    session.interpret(request, false)
                })
                .beside_locks()
                .passed_by(Passing::Nothing)
            }
            Permission::Allowed(spec) if self.transaction.is_open() => self.queue(spec, request),
            Permission::Allowed(spec) => self.route(spec, request, may_ask),
            Permission::Unknown => self.learn(request.name().to_vec(), request),
            Permission::Refused(refusal) => self.refuse_request(&request, refusal),
            Permission::Http => Step::Close(Bytes::new(), "it sent an HTTP request"),
        }
    }

    #[inline]
    fn must_await_shards(&self, spec: &Spec) -> bool {
        !self.forwarder.shards().is_ready() && !matches!(spec.route, Route::Lock | Route::Local(_))
    }

    #[inline]
    fn route(&mut self, spec: &'static Spec, request: Request, may_ask: bool) -> Step {
        match spec.route {
            Route::Keyed
            | Route::Split(_)
            | Route::Blocking
            | Route::AnyShard
            | Route::Publish(_)
            | Route::Wait => self.forward(spec, request),
            Route::Lock => match lock::Command::parse(&request, self.protocol(), &self.label) {
                Ok(scan) if self.user.locks.is_some() && spec.name == "lockscan" => {
                    self.list_own_locks(scan)
                }
                Ok(command) if command.is_full_info() => self.inspect(request),
                Ok(command) => Step::Lock(command),
                Err(reply) => Step::Reply(reply),
            },
            _ => self
                .route_rare(spec, request, may_ask)
                .unwrap_or_else(Step::Reply),
        }
    }

    fn route_rare(
        &mut self,
        spec: &'static Spec,
        request: Request,
        may_ask: bool,
    ) -> Result<Step, Refusal> {
        let forwarder = Rc::clone(&self.forwarder);
        Ok(match spec.route {
            _ if self.user.locks.is_some() && listings::lists_keys(spec) => {
                self.list_own_keys(spec, request)
            }
            Route::Fenced => self.fenced(request, may_ask)?,
            Route::EveryShard(how) => {
                let request = request.detached();
                Step::answer(async move { forwarder.ask_every_shard(how, spec, &request).await })
            }
            Route::Scan => {
                let request = request.detached();
                Step::answer(async move { forwarder.scan(&request).await })
            }
            Route::Subscription(change) => self.subscribe(change, spec.name, request),
            Route::Transaction(verb) => self.transact(verb, spec, request),
            Route::Local(verb) => self.answer_locally(verb, request)?,
            // Only `SoleShard` is left.
            _ => {
                forwarder.shards().check_sole(spec)?;
                self.forward(spec, request)
            }
        })
    }

    fn answer_locally(&mut self, verb: command::Local, request: Request) -> Result<Step, Refusal> {
        use command::Local::*;
        Ok(match verb {
            Auth => self.log_in_by(request, Self::auth)?,
            Hello => self.log_in_by(request, Self::hello)?,
            Select => self.select(&request)?.beside_locks(),
            Reset => self.reset(),
            WhoAmI => Step::Reply(encode::bulk_reply(self.user_name().as_bytes())),
            Ping => Step::Reply(self.ping(&request)?),
            Echo => Step::Reply(encode::bulk_reply(request.arg(1).unwrap_or_default())),
            Quit => Step::Quit(encode::OK),
            Time => self.time(request).beside_locks(),
            Info => self.info(request).beside_locks(),
            ConfigGet => self.config_get(request).beside_locks(),
            Cluster => {
                return Err(encode::error(
                    "ERR This instance has cluster support disabled",
                ));
            }
            Client(verb) => self.client(verb, &request)?,
            LockHistory => self.inspect(request),
            Proxy(verb) => Step::Reply(self.diagnose(verb, &request)?),
            Tracking(verb) => self.track(verb, &request)?,
            Command(verb) => self.catalog(verb, request).beside_locks(),
        })
    }

    #[inline]
    fn forward(&mut self, spec: &'static Spec, request: Request) -> Step {
        self.sample_keys(spec, &request);
        if let Some(to_replicas) = &self.to_replicas
            && !self.transaction.is_watching()
            && is_plain_read(spec)
        {
            self.has_read_from_replica = true;
            let alone = std::mem::take(&mut self.has_changed_forwarder);
            return Step::Data(Job::new(Rc::clone(to_replicas), spec, request, alone));
        }
        let alone = self.must_run_alone();
        Step::Data(Job::new(Rc::clone(&self.forwarder), spec, request, alone))
    }

    #[inline]
    fn sample_keys(&self, spec: &Spec, request: &Request) {
        if self.pool.key_sampler.is_due() {
            self.count_keys(spec, request);
        }
    }

    #[cold]
    fn count_keys(&self, spec: &Spec, request: &Request) {
        let keys = spec.keys(request).into_iter();
        let keys = keys.map(|at| request.arg(at).unwrap_or_default());
        (self.pool.key_sampler).count(keys, &self.pool.diagnosis.hot_keys);
    }

    /// For the next data command that goes to a master.
    #[inline]
    fn must_run_alone(&mut self) -> bool {
        std::mem::take(&mut self.has_changed_forwarder)
            | std::mem::take(&mut self.has_read_from_replica)
    }

    fn fenced(&mut self, request: Request, may_ask: bool) -> Result<Step, Refusal> {
        let command = Fenced::command_in(&request)?;
        let spec = match self.permission(&command, may_ask) {
            Permission::Allowed(spec) => spec,
            Permission::Unknown => return Ok(self.learn(command.name().to_vec(), request)),
            Permission::Refused(refusal) => return Err(refusal),
            Permission::Http => return Err(permission::unknown_command(&command)),
        };
        self.sample_keys(spec, &command);
        let namespace = self.settings.locks.fence_namespace.as_deref();
        let mut fenced = Fenced::new(&request, spec, command, lock::fence_clock(), namespace)?;
        if self.pool.history.is_on() {
            let recorder = self.recorder();
            fenced.when_stale(move |name, fence| recorder.stale(name, fence));
        }
        fenced.count_in(&self.forwarder);
        let forwarder = Rc::clone(&self.forwarder);
        Ok(if fenced.is_scripted() {
            Step::Data(Job::fenced(forwarder, fenced, self.must_run_alone()))
        } else {
            Step::answer(async move { fenced.transact(&forwarder).await })
        })
    }

    fn inspect(&self, request: Request) -> Step {
        let reply = inspect(Rc::clone(&self.pool), request.detached(), self.protocol());
        Step::answer(async { Ok(reply.await) })
    }

    fn learn(&self, name: Vec<u8>, request: Request) -> Step {
        let (shards, request) = (Rc::clone(self.forwarder.shards()), request.detached());
        let resume = |session: &mut Self, learned: Result<(), Stop>| match learned {
            Ok(()) => session.interpret(request, false),
            Err(stop) => {
                session.transaction.mark_failed();
                stop.into()
            }
        };
        Step::later(async move { shards.learn(&name).await }, resume)
            .beside_locks()
            .passed_by(Passing::Nothing)
    }

    fn refuse(&mut self, refusal: Refusal) -> Step {
        self.transaction.mark_failed();
        Step::Reply(refusal)
    }

    #[inline]
    pub fn protocol(&self) -> Protocol {
        self.forwarder.dialect().protocol
    }

    fn set_dialect(&mut self, dialect: Dialect) {
        let has_same_shards = Rc::ptr_eq(&self.pool.shards(), self.forwarder.shards());
        if dialect != self.forwarder.dialect() || !has_same_shards {
            self.replace_forwarder(dialect);
            self.listed().profile().dialect = dialect;
        }
    }

    fn replace_forwarder(&mut self, dialect: Dialect) {
        let tracker = self.tracking.as_ref().map(|it| Rc::clone(&it.tracker));
        self.forwarder = Forwarder::new(self.pool.shards(), dialect, self.id(), tracker);
        if self.is_caching_set() {
            self.forwarder = self.forwarder.with_caching(true);
        }
        self.to_replicas = replica_forwarder(&self.forwarder);
        self.has_changed_forwarder = true;
    }

    fn take_new_settings(&mut self) -> Option<Narrowing> {
        self.generation = self.pool.generation();
        let old = std::mem::replace(&mut self.settings, self.pool.settings());
        let mut dialect = self.forwarder.dialect();
        if self.settings.data.db != old.data.db {
            dialect.db = self.settings.data.db.unwrap_or(0);
        }
        self.set_dialect(dialect);
        let of_keys = !self.settings.adopts_like(&old);
        if of_keys {
            self.transaction.mark_outdated();
        }
        Some(Narrowing {
            of_keys,
            ..self.follow_user()?
        })
    }
}
