//! What the proxy asks the shards in order to answer clients itself.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::join_all;

use crate::backend::{Dialect, Error, LARGE_REQUEST_BYTES, NO_CLIENT};
use crate::command::{Learned, Spec};
use crate::resp::{self, Aggregate, Request, Value, encode};
use crate::shard::dedicated::{Dedicated, select};
use crate::shard::routing::{LinkKey, Node};
use crate::shard::{Answer, Refusal, Shards, Stop, merge};

/// Clients must be able to connect, and take locks, while a shard is frozen.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const VERSION_LIFETIME: Duration = Duration::from_secs(10);
/// What is reported until a shard has told its own, and by a pool with no shards.
const ASSUMED_VERSION: &str = "7.0.0";

#[derive(Default)]
pub struct ShardFacts {
    commands: RefCell<Learned>,
    databases: RefCell<HashSet<u32>>,
    version: RefCell<Option<String>>,
    version_asked_at: Cell<Option<Instant>>,
}

impl Shards {
    /// Whether the pool is one plain server.
    pub fn is_sole(&self) -> bool {
        self.layout.borrow().is_sole()
    }

    /// Whether the pool serves locks only.
    pub fn is_empty(&self) -> bool {
        self.cluster.is_none() && self.layout.borrow().nodes().is_empty()
    }

    pub fn check_sole(&self, spec: &Spec) -> Result<(), Refusal> {
        if self.is_sole() || self.is_empty() {
            return Ok(());
        }
        Err(encode::error(format!(
            "ERR '{}' would have to run on one server, and this pool has several; ask a shard itself",
            spec.name
        )))
    }

    pub fn learned(&self, request: &Request) -> Option<&'static Spec> {
        self.facts.commands.borrow().lookup(request)
    }

    /// Asks a shard about a command that the table lacks.
    pub async fn learn(&self, name: &[u8]) -> Result<(), Stop> {
        // A server now and then takes `GET\0x` for GET, so there would be no end of names to keep.
        if self.is_empty() || name.len() > Learned::LONGEST_NAME_BYTES || name.contains(&0) {
            return Ok(());
        }
        let question = encode::command(&[b"COMMAND", &b"INFO"[..], name]);
        let reply = self.ask_briefly(Dialect::default(), &question).await?;
        if let Ok(Value::Array(descriptions)) = resp::decode(&reply)
            && let [description] = &descriptions[..]
        {
            self.facts.commands.borrow_mut().learn(name, description);
        }
        Ok(())
    }

    pub fn has_database(&self, db: u32) -> bool {
        db == self.home_db() || self.is_empty() || self.facts.databases.borrow().contains(&db)
    }

    /// Stops with a shard's own error if it has no such database.
    pub async fn check_database(&self, db: u32) -> Result<(), Stop> {
        self.ready().await;
        let mut dedicated = Dedicated::take(self.layout().any_node()?, Dialect::default()).await?;
        dedicated.demand(&[select(db)]).await?;
        self.facts.databases.borrow_mut().insert(db);
        Ok(())
    }

    pub fn version(&self) -> String {
        let version = self.facts.version.borrow();
        version.as_deref().unwrap_or(ASSUMED_VERSION).to_owned()
    }

    /// Asks again in the background when it is time to. False if no shard was ever asked.
    pub fn keep_version_fresh(self: &Rc<Self>) -> bool {
        let Some(asked_at) = self.facts.version_asked_at.get() else {
            return self.is_empty();
        };
        if asked_at.elapsed() > VERSION_LIFETIME {
            self.facts.version_asked_at.set(Some(Instant::now()));
            let shards = Rc::clone(self);
            tokio::task::spawn_local(async move { shards.refresh_version().await });
        }
        true
    }

    pub async fn refresh_version(&self) {
        let reply = self
            .ask_briefly(Dialect::default(), &encode::command(&["HELLO", "2"]))
            .await;
        self.facts.version_asked_at.set(Some(Instant::now()));
        if let Some(version) = reply.ok().and_then(|reply| version_in(&reply)) {
            self.facts.version.replace(Some(version));
        }
    }

    /// Asks any shard something that changes nothing, and does not wait long for the answer.
    pub async fn ask_briefly(&self, dialect: Dialect, question: &Bytes) -> Answer {
        self.ready().await;
        self.ask(self.layout().any_node()?, dialect, question).await
    }

    /// The same of every shard. `None` stands for one that gave no answer.
    pub async fn survey(&self, question: &Bytes) -> Vec<Option<Bytes>> {
        self.ready().await;
        let layout = self.layout();
        let ask = async |node: &Rc<Node>| match node.is_up() {
            true => self.ask(node, Dialect::default(), question).await.ok(),
            false => None,
        };
        join_all(layout.serving.iter().map(ask)).await
    }

    async fn ask(&self, node: &Node, dialect: Dialect, question: &Bytes) -> Answer {
        let dialect = Dialect {
            db: self.home_db(),
            ..dialect
        };
        let (key, is_large) = (
            LinkKey { dialect, number: 0 },
            question.len() > LARGE_REQUEST_BYTES,
        );
        let reply = node.link_for(key, NO_CLIENT, is_large).call(question);
        let too_late = |_| Err(node.backend.failure(Error::TimedOut, false));
        let reply = tokio::time::timeout(ANSWER_TIMEOUT, reply)
            .await
            .unwrap_or_else(too_late);
        reply.map_err(Stop::before_sending)
    }
}

fn version_in(hello: &[u8]) -> Option<String> {
    let mut fields = Aggregate::open(hello)?.map(merge::text);
    fields.find(|field| *field == Some(b"version"))?;
    String::from_utf8(fields.next()??.to_vec()).ok()
}
