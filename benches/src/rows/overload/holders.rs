//! Connections that each hold many locks.

use anyhow::Result;
use testbed::{Client, Proxy, Value};

/// Commands in flight while locks are taken or released: too few to be an overload themselves.
const BATCH: usize = 250;

pub struct Holders {
    /// Each connection, with the UNLOCK for each lock that it was granted.
    clients: Vec<(Client, Vec<String>)>,
    pub refused: usize,
}

impl Holders {
    /// `terms` is what follows the name in each LOCK.
    pub fn take(proxy: &Proxy, clients: usize, each: usize, terms: &str) -> Result<Self> {
        let mut holders = Self {
            clients: Vec::new(),
            refused: clients * each,
        };
        for first in (0..clients).map(|client| client * each) {
            let mut client = Client::try_connect(proxy)?;
            let names = (first..first + each).map(Self::name);
            let locks: Vec<_> = names
                .clone()
                .map(|name| format!("LOCK {name} {terms}"))
                .collect();
            let replies = names.zip(call_all(&mut client, &locks));
            let unlock = |(name, reply): (_, Value)| {
                Some(format!("UNLOCK {name} {}", reply.try_grant()?.token))
            };
            let unlocks: Vec<_> = replies.filter_map(unlock).collect();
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
