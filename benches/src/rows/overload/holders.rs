//! Connections that each hold many locks.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use testbed::{Client, Proxy, Value};

/// Commands in flight while locks are taken or released: too few to be an overload themselves.
const BATCH: usize = 250;
/// A refused lock is asked for again, as the error advises, but not without end.
const MOST_PAUSES: usize = 20;
const PAUSE: Duration = Duration::from_millis(500);

pub struct Holders {
    /// Each connection, with the UNLOCK for each lock that it was granted.
    clients: Vec<(Client, Vec<String>)>,
    /// Locks that were never granted.
    pub refused: usize,
    /// LOCKs that were sent a second time, or more.
    pub repeated: usize,
}

impl Holders {
    /// `terms` is what follows the name in each LOCK.
    pub fn take(proxy: &Proxy, clients: usize, each: usize, terms: &str) -> Result<Self> {
        let mut holders = Self {
            clients: Vec::new(),
            refused: clients * each,
            repeated: 0,
        };
        let mut pauses = 0..MOST_PAUSES;
        for first in (0..clients).map(|client| client * each) {
            let mut client = Client::try_connect(proxy)?;
            let mut names: Vec<_> = (first..first + each).map(Self::name).collect();
            let mut unlocks = Vec::new();
            loop {
                let locks = names.iter().map(|name| format!("LOCK {name} {terms}"));
                let mut replies = call_all(&mut client, &Vec::from_iter(locks)).into_iter();
                names.retain(|name| {
                    let grant = replies.next().and_then(|reply| reply.try_grant());
                    let is_refused = grant.is_none();
                    unlocks.extend(grant.map(|grant| format!("UNLOCK {name} {}", grant.token)));
                    is_refused
                });
                if names.is_empty() || pauses.next().is_none() {
                    break;
                }
                holders.repeated += names.len();
                sleep(PAUSE);
            }
            holders.refused -= unlocks.len();
            holders.clients.push((client, unlocks));
        }
        Ok(holders)
    }

    pub fn name(number: usize) -> String {
        format!("held:{number}")
    }

    /// Releases every lock, and tells how many turned out not to be held.
    pub fn release(self) -> usize {
        let lost = |(mut client, unlocks): (Client, Vec<String>)| {
            let replies = call_all(&mut client, &unlocks);
            unlocks.len() - replies.iter().filter(|reply| **reply == 1).count()
        };
        self.clients.into_iter().map(lost).sum()
    }
}

/// The replies that came before the connection was lost, if it was.
fn call_all(client: &mut Client, commands: &[String]) -> Vec<Value> {
    let mut replies = Vec::new();
    for batch in commands.chunks(BATCH) {
        let expected = replies.len() + batch.len();
        if client.try_send_raw(batch.join("\r\n") + "\r\n").is_ok() {
            replies.extend(batch.iter().map_while(|_| client.try_read().ok()));
        }
        if replies.len() < expected {
            break;
        }
    }
    replies
}
