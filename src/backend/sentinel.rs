//! Follows one master through its Sentinels.
//!
//! Every Sentinel is watched at once, and the report with the highest configuration epoch wins, so
//! one that is dead, frozen or behind the others misleads nobody.

use std::time::Duration;

use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Backoff, Connection, Dialect, Error};
use crate::config::{Address, Endpoint};
use crate::resp::{self, Aggregate, Malformed, Value};

/// Covers an announcement that was missed, or that an ACL keeps from the proxy.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq)]
struct Report {
    epoch: u64,
    address: Address,
}

/// What each Sentinel last said.
#[derive(Debug, Default)]
struct Reports {
    latest: Vec<Option<Result<Report, Error>>>,
    master: Option<Address>,
    epoch: u64,
}

impl Reports {
    fn record(&mut self, sentinel: usize, report: Result<Report, Error>) {
        self.latest[sentinel] = Some(report);
        let heard = || self.latest.iter().flatten().flatten();
        let Some(newest) = heard().max_by_key(|report| report.epoch) else {
            return;
        };
        // Epochs fall only when every Sentinel has been set up anew.
        let unanimous = heard().filter(|report| *report == newest).count() == self.latest.len();
        if self.master.is_none() || newest.epoch > self.epoch || unanimous {
            self.master = Some(newest.address.clone());
            self.epoch = newest.epoch;
        }
    }

    /// `None` while a first answer may still come.
    fn master(&self) -> Option<Result<Address, Error>> {
        if let Some(master) = &self.master {
            return Some(Ok(master.clone()));
        }
        let answers: Vec<_> = self
            .latest
            .iter()
            .map(Option::as_ref)
            .collect::<Option<_>>()?;
        let errors = answers
            .into_iter()
            .filter_map(|answer| answer.as_ref().err());
        let errors: Vec<_> = errors.map(Error::to_string).collect();
        let text = format!("No Sentinel names a master: {}", errors.join(", "));
        Some(Err(Error::Sentinel(text)))
    }
}

#[derive(Debug)]
pub(super) struct Follower {
    reports: watch::Receiver<Reports>,
}

impl Follower {
    pub fn start(master_name: &str, sentinels: &[Endpoint]) -> Self {
        let (sender, reports) = watch::channel(Reports {
            latest: vec![None; sentinels.len()],
            ..Reports::default()
        });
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
        let mut known = reports.borrow().master.clone();
        async move {
            let has_moved = |reports: &Reports| {
                known = known.take().or_else(|| reports.master.clone());
                known != reports.master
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
        let before = reports.master.clone();
        reports.record(sentinel, report);
        if let (Some(before), Some(after)) = (before, &reports.master)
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
    let subscribe = resp::encode::command(&["SUBSCRIBE", "+switch-master"]);
    announcements.output.push(&subscribe);
    loop {
        let state = in_time(questions.demand(&["SENTINEL", "MASTER", master_name])).await?;
        if let Some(report) = report(&resp::decode(&state)?)? {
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

/// `None` from the Sentinel that leads a failover: it shows the new epoch with the old address.
fn report(state: &Value) -> Result<Option<Report>, Malformed> {
    let Value::Array(fields) = state else {
        return Err(Malformed);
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
    if matches!(
        field("failover-state"),
        Ok("reconf_slaves" | "update_config")
    ) {
        return Ok(None);
    }
    Ok(Some(Report {
        epoch: field("config-epoch")?.parse().map_err(|_| Malformed)?,
        address: Address::Tcp {
            host: field("ip")?.to_owned(),
            port: field("port")?.parse().map_err(|_| Malformed)?,
        },
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(epoch: u64, port: u16) -> Report {
        let host = "db".to_owned();
        let address = Address::Tcp { host, port };
        Report { epoch, address }
    }

    #[test]
    fn the_highest_epoch_wins_until_all_agree_on_a_lower_one() {
        let latest = vec![None; 2];
        let mut reports = Reports {
            latest,
            ..Reports::default()
        };
        reports.record(0, Err(Error::Closed));
        assert_eq!(reports.master(), None);
        reports.record(1, Ok(at(5, 2)));
        reports.record(1, Err(Error::Closed));
        reports.record(0, Ok(at(4, 1)));
        assert_eq!(reports.master(), Some(Ok(at(5, 2).address)));
        reports.record(0, Ok(at(0, 3)));
        reports.record(1, Ok(at(0, 3)));
        assert_eq!(reports.master(), Some(Ok(at(0, 3).address)));
    }
}
