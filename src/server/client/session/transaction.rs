//! A session's side of MULTI and WATCH.

use std::rc::Rc;

use bytes::Bytes;

use super::{Session, Step, listings};
use crate::adopt::Call;
use crate::command::{self, Route, Spec, Transaction as Verb};
use crate::resp::{Request, encode};
use crate::shard::{QueuedCommands, Refusal, Watch};

pub(super) const QUEUED: Bytes = Bytes::from_static(b"+QUEUED\r\n");

#[derive(Default)]
pub struct Transaction {
    /// Set from MULTI on.
    queued: Option<Box<QueuedCommands>>,
    watch: Option<Box<Watch>>,
    /// In place of those two, for a transaction on an adopted key.
    pub(super) call: Option<Box<Call>>,
    /// A queued command or a WATCH was refused, so EXEC must run nothing.
    pub(super) has_failed: bool,
}

impl Transaction {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.queued.is_some()
    }

    #[inline]
    pub fn queued(&self) -> Option<usize> {
        self.queued.as_ref().map(|queued| queued.count())
    }

    pub fn is_watching(&self) -> bool {
        self.watch.is_some()
    }

    pub fn uses_shards(&self) -> bool {
        self.is_watching() || self.queued().is_some_and(|count| count > 0)
    }

    /// For a command that has been refused.
    pub fn mark_failed(&mut self) {
        if let Some(queued) = &mut self.queued {
            **queued = QueuedCommands::default();
            self.has_failed = true;
        }
    }

    /// For a reload that may have moved the keys that it has queued or watches.
    pub fn mark_outdated(&mut self) {
        self.mark_failed();
        self.has_failed |= self.watch.is_some() || self.call.is_some();
    }

    pub fn clear(&mut self) {
        if let Some(watch) = std::mem::take(self).watch {
            watch.end();
        }
    }
}

impl Session {
    /// Takes a command between MULTI and EXEC.
    pub(super) fn queue(&mut self, spec: &'static Spec, request: Request) -> Step {
        use command::Local::{Quit, Reset};
        if matches!(
            spec.route,
            Route::Local(Quit | Reset) | Route::Transaction(_)
        ) && spec.route != Route::Transaction(Verb::Unwatch)
        {
            return self.route(spec, request, false);
        }
        self.sample_keys(spec, &request);
        let queued = self.check_queueable(spec, &request).and_then(|()| {
            let Transaction {
                queued: Some(queued),
                watch,
                has_failed: false,
                ..
            } = &mut self.transaction
            else {
                return Ok(());
            };
            queued.push(&self.forwarder, watch.as_deref(), spec, request)
        });
        match queued {
            Ok(()) => Step::Reply(QUEUED),
            Err(refusal) => self.refuse(refusal),
        }
    }

    /// For a request that was not allowed.
    pub(super) fn refuse_request(&mut self, request: &Request, refusal: Refusal) -> Step {
        let spec = command::lookup(request).or_else(|| self.forwarder.shards().learned(request));
        match spec.map(|spec| spec.route) {
            Some(Route::Transaction(Verb::Watch)) => self.transaction.has_failed = true,
            Some(Route::Transaction(Verb::Exec)) if self.is_authenticated => {
                self.transaction.clear();
                let cause = refusal.strip_prefix(b"-ERR ").unwrap_or(&refusal);
                let text = b"-EXECABORT Transaction discarded because of: ";
                return Step::Reply([text, cause].concat().into());
            }
            _ => {}
        }
        self.refuse(refusal)
    }

    fn check_queueable(&self, spec: &Spec, request: &Request) -> Result<(), Refusal> {
        use command::Local::{Command, Echo, Info, Ping, Select, Time};
        let reason = match spec.route {
            _ if self.user.locks.is_some() && listings::lists_keys(spec) => {
                "it could list locks outside this user's `locks`"
            }
            Route::Local(Select) => {
                return self.database(request.arg(1).unwrap_or_default()).map(drop);
            }
            Route::EveryShard(_)
            | Route::SoleShard
            | Route::Scan
            | Route::Wait
            | Route::Local(Info) => {
                return self.forwarder.shards().check_sole(spec);
            }
            Route::Local(Ping | Echo | Time | Command(_)) => return Ok(()),
            Route::Lock => "locks are on other servers than the transaction",
            Route::Fenced => "a stale fence could not stop the other commands",
            Route::Local(_) | Route::Subscription(_) => "it is the proxy that answers it",
            _ => return Ok(()),
        };
        Err(encode::error(format!(
            "ERR '{}' is not allowed inside MULTI: {reason}",
            spec.name
        )))
    }

    pub(super) fn transact(&mut self, verb: Verb, spec: &'static Spec, request: Request) -> Step {
        let refusal = match (verb, self.transaction.is_open()) {
            (Verb::Multi, false) => {
                self.transaction.queued = Some(Box::default());
                return Step::Reply(encode::OK);
            }
            (Verb::Discard, true) | (Verb::Unwatch, _) => {
                self.transaction.clear();
                return Step::Reply(encode::OK);
            }
            (Verb::Exec, true) if !self.transaction.has_failed => return self.exec(),
            (Verb::Exec, true) => {
                self.transaction.clear();
                "EXECABORT Transaction discarded because of previous errors."
            }
            (Verb::Watch, false) => return self.watch(spec, request.detached()),
            (Verb::Multi, true) => "ERR MULTI calls can not be nested",
            (Verb::Watch, true) => "ERR WATCH inside MULTI is not allowed",
            (Verb::Exec, false) => "ERR EXEC without MULTI",
            (Verb::Discard, false) => "ERR DISCARD without MULTI",
        };
        Step::Reply(encode::error(refusal))
    }

    /// If it fails, so does the next EXEC, which may be on its way already and would run unguarded.
    fn watch(&mut self, spec: &'static Spec, request: Request) -> Step {
        let (forwarder, earlier) = (Rc::clone(&self.forwarder), self.transaction.watch.take());
        let add = async move {
            Watch::add(earlier.map(|watch| *watch), &forwarder, spec, &request).await
        };
        Step::later(add, |session, watch| match watch {
            Ok(watch) => {
                session.transaction.watch = Some(Box::new(watch));
                Step::Reply(encode::OK)
            }
            Err(stop) => {
                session.transaction.has_failed = true;
                stop.into()
            }
        })
    }

    fn exec(&mut self) -> Step {
        let Transaction { queued, watch, .. } = std::mem::take(&mut self.transaction);
        let (forwarder, queued) = (Rc::clone(&self.forwarder), queued.unwrap_or_default());
        let run = async move {
            (
                queued.run(&forwarder, watch.map(|watch| *watch)).await,
                queued,
            )
        };
        Step::later(run, |session, (answer, queued)| {
            let selected = answer
                .as_ref()
                .ok()
                .and_then(|reply| queued.selected(reply));
            if let Some(Ok(db)) = selected.map(|number| session.database(number)) {
                session.enter_database(db);
            }
            answer.into()
        })
    }
}
