//! Listens on a master for "your waiter is next". A lost notice only delays a waiter.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::group::Group;
use super::master::Master;
use crate::backend::{Backoff, Error};
use crate::resp::{self, Value};

/// As in `scripts/batch.lua`.
const CHANNEL_PREFIX: &str = "redlock-proxy:v1:wake:";
/// A quiet connection is tested this often, and given as long to answer.
const QUIET_LIMIT: Duration = Duration::from_secs(5);

pub async fn listen(group: Rc<Group>, master: Rc<Master>) {
    group.lines.needs_notices.raised().await;
    let mut backoff = Backoff::default();
    loop {
        let backend = master.backend();
        let moved = backend.moved();
        let error = tokio::select! {
            error = moved => error,
            Err(error) = relay(&group, &master, &mut backoff) => error,
        };
        if let Error::Refused { command, .. } = &error
            && command == "SUBSCRIBE"
        {
            if backend.metrics.refuses_notices.set(true) {
                tracing::warn!("waiters will poll {}: {error}", backend.title());
            }
            sleep(QUIET_LIMIT).await;
        }
        sleep(backoff.next_pause()).await;
    }
}

async fn relay(group: &Group, master: &Master, backoff: &mut Backoff) -> Result<Infallible, Error> {
    let backend = master.backend();
    let subscribe = [
        "SUBSCRIBE",
        &format!("{CHANNEL_PREFIX}{}", group.context.proxy_id),
    ];
    let subscribed = async {
        let mut connection = backend.connect(group.context.dialect).await?;
        connection.demand(&subscribe).await.map(|_| connection)
    };
    let mut connection = timeout(QUIET_LIMIT, subscribed)
        .await
        .map_err(|_| Error::TimedOut)??;
    backend.metrics.refuses_notices.set(false);
    backoff.reset();
    // A release may have gone unannounced until now.
    group.lines.wake_all();
    let mut is_quiet = false;
    loop {
        match timeout(QUIET_LIMIT, connection.receive()).await {
            Ok(frame) => {
                is_quiet = false;
                if let Value::Array(parts) = resp::decode(&frame?)?
                    && let [_, _, Value::BulkString(key)] = &parts[..]
                {
                    group.lines.wake(key);
                }
            }
            Err(_) if is_quiet => return Err(Error::TimedOut),
            Err(_) => {
                is_quiet = true;
                // Unlike PING, this needs no further right in the master's ACL.
                connection.output.push(&resp::encode::command(&subscribe));
            }
        }
    }
}
