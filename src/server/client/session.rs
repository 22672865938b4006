//! What each request means, given what the client has said so far.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

use crate::backend::Dialect;
use crate::command::{self, Route};
use crate::resp::{Limits, Request, encode};
use crate::server::pool::Pool;
use crate::shard::{Job, Lane};
use crate::{config, lock};

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

pub enum Step {
    Data(Job),
    Lock(lock::Command),
    Reply(Bytes),
    /// The last reply.
    Quit(Bytes),
}

pub struct Session {
    id: u64,
    pool: Rc<Pool>,
    settings: Arc<config::Pool>,
    generation: u64,
    /// The default OWNER of its locks.
    label: Rc<[u8]>,
    lane: Rc<Lane>,
    /// The next data command uses other connections than the last, and must not overtake it.
    has_changed_lane: bool,
}

impl Session {
    pub fn new(pool: Rc<Pool>, peer: &str) -> Self {
        let settings = pool.settings();
        let dialect = Dialect {
            db: settings.data.db.unwrap_or(0),
            ..Dialect::default()
        };
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            generation: pool.generation(),
            label: peer.as_bytes().into(),
            lane: Lane::new(pool.shards(), dialect),
            has_changed_lane: false,
            settings,
            pool,
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn limits(&self) -> &'static Limits {
        &Limits::NORMAL
    }

    #[inline]
    pub fn accept(&mut self, request: Request) -> Step {
        if self.generation != self.pool.generation() {
            self.follow_reload();
        }
        let Some(spec) = command::lookup(&request) else {
            let name = encode::quoted(request.name());
            return Step::Reply(encode::error(format!("ERR unknown command {name}")));
        };
        if !spec.accepts(request.count()) {
            let text = format!("ERR wrong number of arguments for '{}' command", spec.name);
            return Step::Reply(encode::error(text));
        }
        match spec.route {
            Route::Lock => {
                match lock::Command::parse(&request, self.lane.dialect.protocol, &self.label) {
                    Ok(command) => Step::Lock(command),
                    Err(reply) => Step::Reply(reply),
                }
            }
            Route::Keyed => {
                let alone = std::mem::take(&mut self.has_changed_lane);
                Step::Data(Job::new(Rc::clone(&self.lane), spec, request, alone))
            }
            _ if spec.name == "ping" => Step::Reply(Bytes::from_static(b"+PONG\r\n")),
            _ if spec.name == "quit" => Step::Quit(encode::OK),
            _ => Step::Reply(encode::error(format!(
                "ERR '{}' is not supported",
                spec.name
            ))),
        }
    }

    fn follow_reload(&mut self) {
        self.generation = self.pool.generation();
        self.settings = self.pool.settings();
        self.lane = Lane::new(self.pool.shards(), self.lane.dialect);
        self.has_changed_lane = true;
    }
}
