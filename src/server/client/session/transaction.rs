//! A session's side of MULTI and WATCH.

use std::rc::Rc;

use bytes::Bytes;

use super::{Session, Step};
use crate::command::{self, Route, Spec, Transaction as Verb};
use crate::resp::{Request, encode};
use crate::shard::{Batch, Refusal, Watch};

const QUEUED: Bytes = Bytes::from_static(b"+QUEUED\r\n");

#[derive(Default)]
pub struct Transaction {
    /// Set from MULTI on.
    batch: Option<Box<Batch>>,
    watch: Option<Box<Watch>>,
    /// A queued command or a WATCH was refused, so EXEC must run nothing.
    is_spoiled: bool,
}

impl Transaction {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.batch.is_some()
    }

    /// For a command that has been refused.
    pub fn spoil(&mut self) {
        if let Some(batch) = &mut self.batch {
            **batch = Batch::default();
            self.is_spoiled = true;
        }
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
        use command::Session::{Quit, Reset};
        if matches!(
            spec.route,
            Route::Session(Quit | Reset) | Route::Transaction(_)
        ) && spec.route != Route::Transaction(Verb::Unwatch)
        {
            return self.route(spec, request, false);
        }
        let queued = self.check_queueable(spec, &request).and_then(|()| {
            let Transaction {
                batch: Some(batch),
                watch,
                is_spoiled: false,
            } = &mut self.transaction
            else {
                return Ok(());
            };
            batch.push(&self.lane, watch.as_deref(), spec, request)
        });
        match queued {
            Ok(()) => Step::Reply(QUEUED),
            Err(refusal) => self.refuse(refusal),
        }
    }

    /// For a request that was not admitted.
    pub(super) fn turn_away(&mut self, request: &Request, refusal: Refusal) -> Step {
        let spec = command::lookup(request).or_else(|| self.lane.shards().learned(request));
        match spec.map(|spec| spec.route) {
            Some(Route::Transaction(Verb::Watch)) => self.transaction.is_spoiled = true,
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
        use command::Session::{Command, Echo, Info, Ping, Select, Time};
        let reason = match spec.route {
            Route::Session(Select) => {
                return self.database(request.arg(1).unwrap_or_default()).map(drop);
            }
            Route::EveryShard(_)
            | Route::SoleShard
            | Route::Scan
            | Route::Wait
            | Route::Session(Info) => {
                return self.lane.shards().check_sole(spec);
            }
            Route::Session(Ping | Echo | Time | Command(_)) => return Ok(()),
            Route::Lock => "locks are on other servers than the transaction",
            Route::Fenced => "a stale fence could not stop the other commands",
            Route::Session(_) | Route::Subscription(_) => "it is the proxy that answers it",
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
                self.transaction.batch = Some(Box::default());
                return Step::Reply(encode::OK);
            }
            (Verb::Discard, true) | (Verb::Unwatch, _) => {
                self.transaction.clear();
                return Step::Reply(encode::OK);
            }
            (Verb::Exec, true) if !self.transaction.is_spoiled => return self.exec(),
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
        let (lane, earlier) = (Rc::clone(&self.lane), self.transaction.watch.take());
        let add =
            async move { Watch::add(earlier.map(|watch| *watch), &lane, spec, &request).await };
        Step::later(add, |session, watch| match watch {
            Ok(watch) => {
                session.transaction.watch = Some(Box::new(watch));
                Step::Reply(encode::OK)
            }
            Err(stop) => {
                session.transaction.is_spoiled = true;
                stop.into()
            }
        })
    }

    fn exec(&mut self) -> Step {
        let Transaction { batch, watch, .. } = std::mem::take(&mut self.transaction);
        let (lane, batch) = (Rc::clone(&self.lane), batch.unwrap_or_default());
        let run = async move { (batch.run(&lane, watch.map(|watch| *watch)).await, batch) };
        Step::later(run, |session, (answer, batch)| {
            let selected = answer.as_ref().ok().and_then(|reply| batch.selected(reply));
            if let Some(Ok(db)) = selected.map(|number| session.database(number)) {
                session.enter_database(db);
            }
            answer.into()
        })
    }
}
