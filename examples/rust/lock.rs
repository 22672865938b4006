//! Locks through redlock-proxy, with redis-rs, thiserror and uuid. Threads may share one `Client`.
//!
//! ```ignore
//! let lease = Lease::acquire(&client, "orders", 10_000, 30_000)?;
//! let outcome = work(lease.fence);
//! lease.release()?;
//! ```

use std::time::{Duration, Instant};

use redis::{Client, Cmd, FromRedisValue, RedisError, cmd};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("someone else holds the lock")]
    Busy,
    /// Too few masters answered to decide.
    #[error(transparent)]
    NoQuorum(RedisError),
    #[error("the lease ran out or was broken: someone else may have held the lock since")]
    Lost,
    #[error(transparent)]
    Redis(#[from] RedisError),
}

/// One acquisition, which can move to another thread. If dropped, it is left to run out.
#[must_use]
pub struct Lease {
    pub name: String,
    pub token: String,
    pub fence: u64,
    client: Client,
    deadline: Instant,
}

impl Lease {
    pub fn acquire(
        client: &Client,
        name: &str,
        ttl_ms: u64,
        wait_ms: u64,
    ) -> Result<Self, LockError> {
        let sent = Instant::now();
        let mut lock = cmd("LOCK");
        let id = uuid::Uuid::new_v4().to_string();
        lock.arg((name, ttl_ms, "WAIT", wait_ms, "ID", id));
        let reply: Option<(String, u64, u64, u64)> = call(client, &lock, wait_ms)?;
        let (token, validity, fence, waited) = reply.ok_or(LockError::Busy)?;
        let mut lease = Self {
            name: name.to_owned(),
            token,
            fence,
            client: client.clone(),
            deadline: sent + Duration::from_millis(waited + validity),
        };
        if sent.elapsed() > Duration::from_secs(1) {
            // Clocks drift over a long wait, so take a fresh deadline.
            lease.extend(ttl_ms)?;
        }
        Ok(lease)
    }

    /// Stop before this reaches zero.
    pub fn remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Makes the lease last at least `ttl_ms` from now.
    pub fn extend(&mut self, ttl_ms: u64) -> Result<(), LockError> {
        let sent = Instant::now();
        let args = (&self.name, &self.token, ttl_ms, "RESET");
        let validity = call(&self.client, cmd("EXTEND").arg(args), 0)?;
        self.deadline = sent + Duration::from_millis(validity);
        (validity > 0).then_some(()).ok_or(LockError::Lost)
    }

    pub fn release(self) -> Result<(), LockError> {
        let args = (&self.name, &self.token);
        let released: bool = call(&self.client, cmd("UNLOCK").arg(args), 0)?;
        released.then_some(()).ok_or(LockError::Lost)
    }
}

/// Sends it on a connection of its own, and again if that fails. The lock's ID makes that safe.
fn call<T: FromRedisValue>(client: &Client, command: &Cmd, wait_ms: u64) -> Result<T, LockError> {
    let send = || {
        let mut connection = client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT + Duration::from_millis(wait_ms)))?;
        command.query(&mut connection)
    };
    let reply = match send() {
        Err(error) if error.is_io_error() => send(),
        reply => reply,
    };
    reply.map_err(|error| match error.code() {
        Some("NOQUORUM") => LockError::NoQuorum(error),
        _ => LockError::Redis(error),
    })
}
