//! Lock commands, sent to one of several proxies. After any failure the next proxy is used.

use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout, timeout_at};

use super::claim::Claim;
use super::lease::{Lease, MAX_PATIENCE};
use crate::backend::{self, Connection, Dialect};
use crate::cli::flags::RunFlags;
use crate::config::{self, Endpoint};
use crate::resp::Value;

/// While waiting in line, a proxy in trouble is told from a long queue by a probe this often.
const BETWEEN_PROBES: Duration = Duration::from_secs(5);
/// A proxy that answers PING may take its `locks.timeout` several times over to decide.
const MAX_DECISION_TIME: Duration = Duration::from_secs(30);
/// How long a command that has ended waits for a proxy to come back.
const RETRY_TIME: Duration = Duration::from_secs(5);
const CANCEL_PATIENCE: Duration = Duration::from_secs(1);
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);
/// Longer than any `max_ttl`. A validity above it is nonsense that would overflow a clock.
const MAX_VALIDITY_MS: i64 = 1 << 40;

/// A token that was granted for an id goes on with that id's hash, which the first release refuses.
const PLAIN_TOKEN_LENGTH: usize = 40;

pub struct Grant {
    /// Names this one hold, through a proxy of any release.
    pub token: String,
    /// Its UNLOCK also ends the holds whose replies were lost.
    token_with_id: String,
    pub fence: i64,
    pub lease: Lease,
}

/// Why a proxy gave no verdict.
#[derive(Debug, thiserror::Error)]
#[error("{proxy}: {cause}")]
pub struct Failure {
    proxy: String,
    cause: String,
    /// The request itself is wrong, so that asking again will not help.
    pub is_refusal: bool,
    is_reply: bool,
}

/// Paces a request that is safe to repeat: every proxy gets a turn, and more for `RETRY_TIME`.
pub struct Tries {
    proxies: usize,
    failures: usize,
    refusals: usize,
    until: Instant,
}

impl Tries {
    pub fn new(proxies: &Proxies) -> Self {
        Self {
            proxies: proxies.count(),
            failures: 0,
            refusals: 0,
            until: Instant::now() + RETRY_TIME,
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    /// Gives the failure back when it is time to give up.
    pub async fn pause_after(&mut self, failure: Failure) -> Result<(), Failure> {
        self.failures += 1;
        self.refusals += usize::from(failure.is_refusal);
        // One more than there are proxies, since the idle connection may have died unseen.
        let all_had_a_turn = self.failures > self.proxies;
        if self.refusals >= self.proxies || (all_had_a_turn && Instant::now() >= self.until) {
            return Err(failure);
        }
        if all_had_a_turn {
            sleep(BETWEEN_ROUNDS).await;
        }
        Ok(())
    }
}

pub struct Proxies {
    endpoints: Vec<Endpoint>,
    current: usize,
    /// Empty during a call, so that a call that is given up leaves no stray reply behind.
    idle: Option<Connection>,
    name: Vec<u8>,
    ttl_ms: String,
}

impl Proxies {
    pub fn new(flags: &RunFlags) -> Result<Self, String> {
        let (ca, cert, key) = (&flags.cacert, &flags.cert, &flags.key);
        let endpoint = |url: &String| {
            config::endpoint_from_url(url, ca.as_deref(), cert.as_deref(), key.as_deref())
        };
        Ok(Self {
            endpoints: flags.urls.iter().map(endpoint).collect::<Result<_, _>>()?,
            current: 0,
            idle: None,
            name: flags.name.as_bytes().to_vec(),
            ttl_ms: flags.ttl.as_millis().to_string(),
        })
    }

    /// The same proxies, on a connection of their own.
    pub fn duplicate(&self) -> Self {
        Self {
            endpoints: self.endpoints.clone(),
            current: self.current,
            idle: None,
            name: self.name.clone(),
            ttl_ms: self.ttl_ms.clone(),
        }
    }

    pub fn count(&self) -> usize {
        self.endpoints.len()
    }

    /// `None` when the lock is busy.
    pub async fn lock(
        &mut self,
        claim: &mut Claim,
        until: Instant,
    ) -> Result<Option<Grant>, Failure> {
        let proxy = self.current;
        match self.lock_once(claim, until).await {
            Err(failure) if failure.cause.contains("unknown option 'ID'") => {
                (self.current, claim.sends_id) = (proxy, false);
                self.lock_once(claim, until).await
            }
            verdict => verdict,
        }
    }

    async fn lock_once(
        &mut self,
        claim: &mut Claim,
        until: Instant,
    ) -> Result<Option<Grant>, Failure> {
        // A LOCK left with a frozen proxy could take the lock later, for nobody.
        let _: Value = self
            .ask(&[b"PING"], Instant::now() + MAX_PATIENCE, Some)
            .await?;
        let sent = Instant::now();
        let wait = until.saturating_duration_since(sent);
        let wait_ms = wait.as_nanos().div_ceil(1_000_000).to_string();
        let (name, ttl) = (self.name.clone(), self.ttl_ms.clone());
        let was_in_doubt = std::mem::replace(&mut claim.may_be_granted, true);
        let mut request: Vec<&[u8]> =
            vec![b"LOCK", &name, ttl.as_bytes(), b"WAIT", wait_ms.as_bytes()];
        request.extend(claim.options().into_iter().map(str::as_bytes));
        let endpoint = self.endpoints[self.current].clone();
        // With nowhere else to go, the place in line is worth keeping through a loss of quorum.
        let probe: &[&[u8]] = match self.count() {
            1 => &[b"PING"],
            _ => &[b"LOCKINFO", &name],
        };
        let read = |reply| read_grant(reply, sent, Instant::now());
        let verdict = tokio::select! {
            biased;
            verdict = self.ask(&request, sent + wait + MAX_DECISION_TIME, read) => verdict,
            error = watch_for_trouble(&endpoint, probe) => return Err(self.move_on(&error)),
        };
        if verdict
            .as_ref()
            .err()
            .is_none_or(|failure| failure.is_reply)
        {
            claim.may_be_granted = was_in_doubt;
        }
        verdict
    }

    /// Ends a grant whose token never arrived. If no proxy answers soon, it is left to run out.
    pub async fn cancel(&mut self, claim: &Claim) {
        let name = self.name.clone();
        let request: [&[u8]; 4] = [b"UNLOCK", &name, b"ID", claim.id.as_bytes()];
        for _ in 0..self.count() {
            if self
                .ask(&request, Instant::now() + CANCEL_PATIENCE, Some)
                .await
                .is_ok()
            {
                return;
            }
        }
    }

    /// `None` when the lock is no longer held.
    pub async fn extend(&mut self, token: &str, by: Instant) -> Result<Option<Lease>, Failure> {
        let (name, ttl, sent) = (self.name.clone(), self.ttl_ms.clone(), Instant::now());
        let request: [&[u8]; 5] = [b"EXTEND", &name, token.as_bytes(), ttl.as_bytes(), b"RESET"];
        let read = |reply| match reply {
            Value::Integer(0) => Some(None),
            Value::Integer(validity) => Some(Some(Lease::new(sent, millis(validity)?))),
            _ => None,
        };
        self.ask(&request, by, read).await
    }

    /// Whether it was still held.
    pub async fn unlock(&mut self, grant: &Grant, by: Instant) -> Result<bool, Failure> {
        Ok(self.unlock_with(&grant.token_with_id, by).await?
            || self.unlock_with(&grant.token, by).await?)
    }

    async fn unlock_with(&mut self, token: &str, by: Instant) -> Result<bool, Failure> {
        let name = self.name.clone();
        let read = |reply| match reply {
            Value::Integer(released) => Some(released == 1),
            _ => None,
        };
        self.ask(&[b"UNLOCK", &name, token.as_bytes()], by, read)
            .await
    }

    pub async fn fenced(
        &mut self,
        fence: i64,
        command: &[&[u8]],
        by: Instant,
    ) -> Result<Value, Failure> {
        let (name, fence) = (self.name.clone(), fence.to_string());
        let request = [&[b"FENCED", &name[..], fence.as_bytes()], command].concat();
        self.ask(&request, by, Some).await
    }

    async fn ask<T>(
        &mut self,
        request: &[&[u8]],
        by: Instant,
        read: impl FnOnce(Value) -> Option<T>,
    ) -> Result<T, Failure> {
        let reply = timeout_at(by.into(), self.call(request)).await;
        let error = match reply.unwrap_or(Err(backend::Error::TimedOut)) {
            Ok(Value::Error(reply)) => {
                let command = String::from_utf8_lossy(request[0]).into_owned();
                backend::Error::Refused { command, reply }
            }
            Ok(reply) => match read(reply) {
                Some(answer) => return Ok(answer),
                None => backend::Error::Io("The reply is not one that redlock-proxy gives".into()),
            },
            Err(error) => error,
        };
        Err(self.move_on(&error))
    }

    async fn call(&mut self, request: &[&[u8]]) -> Result<Value, backend::Error> {
        let mut connection = match self.idle.take() {
            Some(connection) => connection,
            None => Connection::open(&self.endpoints[self.current], Dialect::default()).await?,
        };
        let reply = connection.call(request).await?;
        self.idle = Some(connection);
        Ok(reply)
    }

    fn move_on(&mut self, error: &backend::Error) -> Failure {
        let proxy = self.endpoints[self.current].address.to_string();
        self.idle = None;
        self.current = (self.current + 1) % self.count();
        Failure {
            proxy,
            cause: error.to_string(),
            is_reply: matches!(error, backend::Error::Refused { .. }),
            is_refusal: matches!(error, backend::Error::Refused { reply, .. } if is_final(reply)),
        }
    }
}

/// Tells a wrong request or password from a proxy that is full, stopping, or short of servers.
fn is_final(reply: &str) -> bool {
    const PASSING: [&str; 3] = [
        "ERR max number of",
        "ERR too many",
        "ERR the proxy is shutting down",
    ];
    const FROM_A_FAILED_SHARD: [&str; 2] = ["was not sent", "may or may not have run"];
    let code = reply.split(' ').next().unwrap_or_default();
    ["ERR", "NOAUTH", "NOPERM", "WRONGPASS"].contains(&code)
        && !PASSING.iter().any(|start| reply.starts_with(start))
        && !FROM_A_FAILED_SHARD
            .iter()
            .any(|words| reply.contains(words))
}

/// Returns when the proxy is silent or has no quorum. Any other answer, even a refusal, shows life.
async fn watch_for_trouble(endpoint: &Endpoint, probe: &[&[u8]]) -> backend::Error {
    loop {
        sleep(BETWEEN_PROBES).await;
        let answer = async {
            let mut connection = Connection::open(endpoint, Dialect::default()).await?;
            connection.call(probe).await
        };
        match timeout(MAX_PATIENCE, answer).await {
            Err(_) => return backend::Error::TimedOut,
            Ok(Ok(Value::Error(reply))) if reply.starts_with("NOQUORUM") => {
                let command = "LOCKINFO".to_owned();
                return backend::Error::Refused { command, reply };
            }
            Ok(_) => {}
        }
    }
}

fn read_grant(reply: Value, sent: Instant, now: Instant) -> Option<Option<Grant>> {
    use Value::{Array, BulkString, Integer, Null};
    let fields = match reply {
        Null => return Some(None),
        Array(fields) => fields,
        _ => return None,
    };
    let [
        BulkString(token),
        Integer(validity),
        Integer(fence),
        Integer(waited),
        ..,
    ] = &fields[..]
    else {
        return None;
    };
    // The proxy's clock timed the wait, and may run faster than ours.
    let start = now.min(sent + millis(*waited)?);
    let token = str::from_utf8(token).ok()?;
    Some(Some(Grant {
        token: token.get(..PLAIN_TOKEN_LENGTH)?.to_owned(),
        token_with_id: token.to_owned(),
        fence: *fence,
        lease: Lease::new(start, millis(*validity)?),
    }))
}

fn millis(count: i64) -> Option<Duration> {
    let sane = (0..MAX_VALIDITY_MS).contains(&count);
    sane.then(|| Duration::from_millis(count.unsigned_abs()))
}
