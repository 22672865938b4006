//! Follows one master through its Sentinels.

mod reports;

use std::time::Duration;

use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Backoff, Connection, Dialect, Error};
use crate::config::{Address, Endpoint};
use crate::resp::{self, Aggregate, Malformed, Value};
use reports::{Report, Reports};

/// Covers an announcement that was missed, or that an ACL keeps from the proxy.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Follower {
    reports: watch::Receiver<Reports>,
}

impl Follower {
    pub fn start(master_name: &str, sentinels: &[Endpoint]) -> Self {
        let (sender, reports) = watch::channel(Reports::new(sentinels.len()));
        let (master_name, sentinels) = (master_name.to_owned(), sentinels.to_vec());
        tokio::task::spawn_local(async move {
            let watchers = sentinels.iter().enumerate().map(|(index, sentinel)| {
                let (sender, name) = (&sender, &master_name);
                follow(sentinel, name, move |report| {
                    record(sender, name, index, report)
                })
            });
            tokio::select! {
                _ = join_all(watchers) => {}
                () = sender.closed() => {}
            }
        });
        Self { reports }
    }

    /// Connects to the server that the Sentinels name, if it agrees that it is a master.
    pub async fn connect(&self, endpoint: &Endpoint) -> Result<Connection, Error> {
        let mut reports = self.reports.clone();
        let known = reports.wait_for(|reports| reports.master().is_some()).await;
        let address = known.ok().and_then(|reports| reports.master());
        let address = address.ok_or(Error::Closed)??;
        let mut connection = Connection::log_in(&address, endpoint).await?;
        let role = connection.demand(&["ROLE"]).await?;
        if Aggregate::open(&role).and_then(|mut role| role.next()) != Some(b"$6\r\nmaster\r\n") {
            let text = format!("Sentinel names {address}, which is not a master");
            return Err(Error::Sentinel(text));
        }
        Ok(connection)
    }

    pub fn moved(&self) -> impl Future<Output = Error> + use<> {
        let mut reports = self.reports.clone();
        let mut known = reports.borrow().address().cloned();
        async move {
            let has_moved = |reports: &Reports| {
                known = known.take().or_else(|| reports.address().cloned());
                known.as_ref() != reports.address()
            };
            let _ = reports.wait_for(has_moved).await;
            Error::Sentinel("Sentinel has named another master".to_owned())
        }
    }
}

fn record(
    reports: &watch::Sender<Reports>,
    master_name: &str,
    sentinel: usize,
    report: Result<Report, Error>,
) {
    reports.send_modify(|reports| {
        let before = reports.address().cloned();
        reports.record(sentinel, report);
        if let (Some(before), Some(after)) = (before, reports.address())
            && before != *after
        {
            tracing::warn!("Sentinel moved master {master_name} from {before} to {after}");
        }
    });
}

async fn follow(sentinel: &Endpoint, master_name: &str, record: impl Fn(Result<Report, Error>)) {
    let mut backoff = Backoff::default();
    loop {
        let heard = |report| {
            backoff.reset();
            record(Ok(report));
        };
        let Err(error) = listen(sentinel, master_name, heard).await;
        record(Err(Error::Sentinel(format!(
            "{}: {error}",
            sentinel.address
        ))));
        sleep(backoff.next_pause()).await;
    }
}

/// Asks at every announcement and every interval, until the Sentinel fails.
async fn listen(
    sentinel: &Endpoint,
    master_name: &str,
    mut heard: impl FnMut(Report),
) -> Result<std::convert::Infallible, Error> {
    let mut questions = in_time(Connection::open(sentinel, Dialect::default())).await?;
    let mut announcements = in_time(Connection::open(sentinel, Dialect::default())).await?;
    // One by one, since an ACL may allow only some. The first comes as soon as a replica is promoted.
    for channel in ["+failover-state-reconf-slaves", "+switch-master"] {
        let subscribe = resp::encode::command(&["SUBSCRIBE", channel]);
        announcements.output.push(&subscribe);
    }
    loop {
        if let Some(report) = in_time(ask(&mut questions, master_name)).await? {
            heard(report);
        }
        if let Ok(announcement) = timeout(POLL_INTERVAL, announcements.receive()).await {
            announcement?;
        }
    }
}

async fn in_time<T>(step: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(ANSWER_TIMEOUT, step)
        .await
        .map_err(|_| Error::TimedOut)?
}

/// `None` if this Sentinel cannot tell just now.
async fn ask(sentinel: &mut Connection, master_name: &str) -> Result<Option<Report>, Error> {
    let state = sentinel
        .demand(&["SENTINEL", "MASTER", master_name])
        .await?;
    let Value::Array(fields) = resp::decode(&state)? else {
        return Err(Malformed.into());
    };
    let field = |name: &str| {
        let value = fields.chunks(2).find_map(|pair| match pair {
            [Value::BulkString(key), Value::BulkString(value)] if key == name.as_bytes() => {
                str::from_utf8(value).ok()
            }
            _ => None,
        });
        value.ok_or(Malformed)
    };
    let epoch = field("config-epoch")?.parse().map_err(|_| Malformed)?;
    let state = field("failover-state");
    if !matches!(state, Ok("reconf_slaves" | "update_config")) {
        return Ok(Some(report(epoch, field("ip")?, field("port")?)?));
    }
    // The Sentinel that leads a failover shows the new epoch with the old address, until every
    // replica has followed. This command already gives the new one.
    let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", master_name].map(str::as_bytes);
    if let Value::Array(address) = sentinel.call(&question).await?
        && let [Value::BulkString(host), Value::BulkString(port)] = &address[..]
        && let (Ok(host), Ok(port)) = (str::from_utf8(host), str::from_utf8(port))
    {
        return Ok(Some(report(epoch, host, port)?));
    }
    Ok(None)
}

fn report(epoch: u64, host: &str, port: &str) -> Result<Report, Malformed> {
    let (host, port) = (host.to_owned(), port.parse().map_err(|_| Malformed)?);
    let address = Address::Tcp { host, port };
    Ok(Report { epoch, address })
}
