//! A connection that one client has to itself, for as long as it must leave state on it.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;

use crate::backend::{
    Dialect, Error, Failure, Framing, LARGE_REQUEST_BYTES, WatchedConnection, arrival,
};
use crate::resp::{self, Protocol, encode};
use crate::shard::Stop;
use crate::shard::merge::first_error;
use crate::shard::routing::{Node, RoleWatch};

/// For each node and worker. More than this are closed after use.
const MAX_IDLE: usize = 64;

/// Dropping it closes the connection, so state can reach another client only through `release`.
pub struct Dedicated {
    pub node: Rc<Node>,
    watched: WatchedConnection,
    has_sent_large_request: bool,
}

impl Dedicated {
    pub async fn take(node: &Rc<Node>, dialect: Dialect) -> Result<Self, Failure> {
        let node = Rc::clone(node);
        if let Some(watched) = take_idle(&node, dialect) {
            return Ok(Self {
                node,
                watched,
                has_sent_large_request: false,
            });
        }
        let master_found = node.backend.master_found();
        let mut moved = Box::pin(node.backend.moved());
        let connecting = async {
            tokio::select! {
                biased;
                error = &mut moved => Err(error),
                connection = node.backend.connect(dialect) => connection,
            }
        };
        let connection = within_timeout(&node, connecting)
            .await
            .map_err(|error| failed(&node, error, false))?;
        let watched = WatchedConnection {
            connection,
            dialect,
            client_info: None,
            role_asked_at: Instant::now(),
            master_found,
            moved,
        };
        Ok(Self {
            node,
            watched,
            has_sent_large_request: false,
        })
    }

    /// For a connection with no transaction, watch, subscription or reply outstanding.
    pub fn release(self) {
        let mut idle = self.node.idle.borrow_mut();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push(self.watched);
    }

    /// Ends a watch or a transaction with `command`, and releases the connection if that worked.
    pub async fn release_after(mut self, command: &str) {
        if self.demand(&[encode::command(&[command])]).await.is_ok() {
            self.release();
        }
    }

    /// Makes it fail when its server turns out to be a demoted master, while the result is held.
    pub fn fail_on_demotion(&mut self) -> Rc<RoleWatch> {
        self.watched.fail_on_demotion();
        self.node.watch_role()
    }

    /// False once the server has closed it.
    pub fn is_open(&mut self) -> bool {
        self.watched.is_quiet()
    }

    /// Follows its client to another database or protocol.
    pub async fn adopt(&mut self, dialect: Dialect) -> Result<(), Stop> {
        let mut commands = Vec::new();
        if dialect.db != self.watched.dialect.db {
            commands.push(select(dialect.db));
        }
        if dialect.protocol != self.watched.dialect.protocol {
            let version = if dialect.protocol == Protocol::Resp3 {
                "3"
            } else {
                "2"
            };
            commands.push(encode::command(&["HELLO", version]));
        }
        self.demand(&commands).await?;
        self.watched.dialect = dialect;
        Ok(())
    }

    /// Runs the commands that prepare for a client's. The first error among the replies stops it.
    pub async fn demand(&mut self, commands: &[Bytes]) -> Result<(), Stop> {
        let replies = self
            .exchange(commands, Framing::Trusted)
            .await
            .map_err(Stop::before_sending)?;
        first_error(&replies).map_or(Ok(()), |error| Err(error.into()))
    }

    /// One reply for each command, within the pool's `timeout`.
    pub async fn exchange(
        &mut self,
        commands: &[Bytes],
        framing: Framing,
    ) -> Result<Vec<Bytes>, Failure> {
        commands.iter().for_each(|command| self.queue(command));
        if framing == Framing::Checked {
            return self.receive_checked(commands.len()).await;
        }
        let mut replies = Vec::with_capacity(commands.len());
        while replies.len() < commands.len() {
            replies.push(self.receive().await?);
        }
        Ok(replies)
    }

    async fn receive_checked(&mut self, count: usize) -> Result<Vec<Bytes>, Failure> {
        let WatchedConnection {
            connection, moved, ..
        } = &mut self.watched;
        let replies = async {
            tokio::select! {
                biased;
                error = &mut *moved => {
                    *moved = Box::pin(std::future::ready(error.clone()));
                    Err(error)
                }
                replies = connection.receive_checked(count) => replies,
            }
        };
        let replies = within_timeout(&self.node, replies).await;
        let replies = replies.map_err(|error| self.broken(error))?;
        replies.iter().for_each(|reply| self.record(reply));
        Ok(replies)
    }

    pub fn queue(&mut self, command: &Bytes) {
        let metrics = &self.node.backend.metrics;
        self.has_sent_large_request |= command.len() > LARGE_REQUEST_BYTES;
        metrics.requests.increment();
        metrics.request_bytes.add(command.len());
        self.watched.connection.output.push(command);
    }

    /// The next frame, within the pool's `timeout`.
    pub async fn receive(&mut self) -> Result<Bytes, Failure> {
        let node = Rc::clone(&self.node);
        let frame = within_timeout(&node, poll_fn(|cx| self.poll_frame(cx))).await;
        frame.map(resp::detach).map_err(|error| self.broken(error))
    }

    /// Sends a command that may block, behind its preamble. Returns how the server describes this
    /// connection, or its refusal to.
    ///
    /// No reply here has a timeout: closing the connection would lose what the command has popped.
    pub async fn send_blocking(
        &mut self,
        preamble: &[Bytes],
        command: &Bytes,
    ) -> Result<Bytes, Stop> {
        let known = self.watched.client_info.clone();
        if known.is_none() {
            self.queue(&encode::command(&["CLIENT", "INFO"]));
        }
        // A replica serves XREAD without complaint.
        let role_question = self.watched.role_question_if_due(&self.node.backend);
        role_question
            .iter()
            .chain(preamble)
            .chain([command])
            .for_each(|frame| self.queue(frame));
        let client_info = match known {
            Some(known) => known,
            None => self.receive_without_timeout().await?,
        };
        if role_question.is_some() {
            let reply = self.receive_without_timeout().await?;
            WatchedConnection::note_role(&self.node.backend, &reply);
        }
        for _ in preamble {
            first_error(&[self.receive_without_timeout().await?]).map_or(Ok(()), Err)?;
        }
        Ok(self.watched.client_info.insert(client_info).clone())
    }

    /// The next frame, however long it takes. Safe to cancel.
    pub async fn receive_without_timeout(&mut self) -> Result<Bytes, Failure> {
        let frame = poll_fn(|cx| self.poll_frame(cx)).await;
        frame.map(resp::detach).map_err(|error| self.broken(error))
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        let frame = ready!(self.watched.poll_frame(cx))?;
        self.record(&frame);
        Poll::Ready(Ok(frame))
    }

    fn broken(&self, error: Error) -> Failure {
        match self.has_sent_large_request {
            true => failed(&self.node, error.after_large_request(), true),
            false => failed(&self.node, error, true),
        }
    }

    fn record(&self, frame: &[u8]) {
        // The idle connections are likely to be on the same replica.
        if frame.starts_with(b"-READONLY") || frame.starts_with(b"-UNBLOCKED force") {
            self.node.idle.take();
        }
        let backend = &self.node.backend;
        arrival::set_server(Some(Rc::clone(&backend.name)));
        backend.succeeded();
        backend.metrics.responses.increment();
        backend.metrics.response_bytes.add(frame.len());
    }

    /// Closes the sending side, upon which the server drops a blocked command (`None`). It also
    /// drops a reply that it has made and not yet written.
    pub async fn half_close(mut self) -> Result<Option<Bytes>, Failure> {
        let connection = &mut self.watched.connection;
        let reply = async {
            poll_fn(|cx| connection.poll_flush(cx)).await?;
            poll_fn(|cx| connection.poll_shutdown(cx)).await?;
            poll_fn(|cx| connection.poll_frame(cx)).await
        };
        match reply.await {
            Ok(reply) => Ok(Some(reply)),
            Err(Error::Closed) => Ok(None),
            Err(error) => Err(self.node.backend.failure(error, true)),
        }
    }
}

pub fn select(db: u32) -> Bytes {
    encode::command(&["SELECT", &db.to_string()])
}

fn take_idle(node: &Node, dialect: Dialect) -> Option<WatchedConnection> {
    let mut idle = node.idle.borrow_mut();
    loop {
        let index = idle
            .iter()
            .rposition(|watched| watched.dialect == dialect)?;
        let mut watched = idle.remove(index);
        if watched.is_quiet() {
            return Some(watched);
        }
    }
}

async fn within_timeout<T>(
    node: &Node,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    match node.timeout {
        Some(limit) => tokio::time::timeout(limit, work)
            .await
            .unwrap_or(Err(Error::TimedOut)),
        None => work.await,
    }
}

fn failed(node: &Node, error: Error, may_have_run: bool) -> Failure {
    node.backend.connection_ended(&error);
    node.backend.failure(error, may_have_run)
}
