//! Listens on a master for "your waiter is next", or "a watched lock has changed". A lost notice
//! only causes a delay.

use std::convert::Infallible;
use std::time::Duration;

use super::Master;
use crate::backend::{Backoff, Error};
use crate::lock::wire::Key;
use crate::resp::{self, Value, encode};

/// As in `wire/batch.lua`.
const CHANNEL_PREFIX: &str = "redlock-proxy:v1:wake:";
/// A quiet connection is tested this often, and given as long to answer.
const QUIET_LIMIT: Duration = Duration::from_secs(5);

pub enum Notice {
    About(Key),
    /// Any change may have gone unannounced until now.
    Subscribed,
}

/// `audience` is a worker's id, or `watchers`.
pub async fn listen(master: &Master, audience: &str, deliver: impl Fn(Notice)) {
    let (host, mut backoff) = (&master.context.host, Backoff::default());
    loop {
        let backend = master.backend();
        let moved = backend.moved();
        let error = tokio::select! {
            biased;
            error = moved => error,
            Err(error) = relay(master, audience, &deliver, &mut backoff) => error,
        };
        if let Error::Refused { command, .. } = &error
            && command == "SUBSCRIBE"
        {
            if backend.metrics.refuses_notices.set(true) {
                tracing::warn!("waiters will poll {}: {error}", backend.title());
            }
            host.sleep(QUIET_LIMIT).await;
        }
        host.sleep(backoff.next_pause()).await;
    }
}

async fn relay(
    master: &Master,
    audience: &str,
    deliver: &impl Fn(Notice),
    backoff: &mut Backoff,
) -> Result<Infallible, Error> {
    let (context, host, backend) = (&master.context, &master.context.host, master.backend());
    let channel = format!("{CHANNEL_PREFIX}{audience}");
    let subscribe = encode::command(&["SUBSCRIBE", &channel]);
    let connected = host.within(QUIET_LIMIT, host.connect(master.backend(), context.dialect));
    let mut link = connected.await.ok_or(Error::TimedOut)??;
    let run_id = || master.contact().report().map(|it| it.run_id.clone());
    let (mut is_subscribed, first_run_id) = (false, run_id());
    loop {
        // Unlike PING, subscribing again needs no further right in the master's ACL.
        link.output().extend_from_slice(&subscribe);
        let mut is_answered = false;
        while let Some(frame) = host.within(QUIET_LIMIT, link.receive()).await {
            is_answered = true;
            match &resp::decode(&frame?)? {
                Value::Error(reply) => {
                    let (command, reply) = ("SUBSCRIBE".to_owned(), reply.clone());
                    return Err(Error::Refused { command, reply });
                }
                Value::Array(parts) if let [_, _, Value::BulkString(key)] = &parts[..] => {
                    deliver(Notice::About(Key::new(b"", key)));
                }
                _ if !std::mem::replace(&mut is_subscribed, true) => {
                    backend.metrics.refuses_notices.set(false);
                    backoff.reset();
                    deliver(Notice::Subscribed);
                }
                _ => {}
            }
        }
        if !is_answered {
            return Err(Error::TimedOut);
        } else if run_id().is_some() && run_id() != first_run_id {
            // The master's address leads to another server now.
            return Err(Error::Closed);
        }
    }
}
