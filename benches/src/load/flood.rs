//! Clients that each keep many LOCKs in flight, on new names, and leave the leases to run out.

use std::cell::Cell;
use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::Proxy;

use super::swarm::{Caller, Swarm};
use super::wire::{Wires, granted_token};

const CLIENTS: usize = 100;
const TTL_MS: u32 = 2000;
/// One ttl, so that the masters are expiring leases as fast as they take them.
const WARM_UP: Duration = Duration::from_millis(TTL_MS as u64);
const MEASURED: Duration = Duration::from_secs(3);

/// Grants a second, with `depth` LOCKs in flight on each connection.
pub fn grants_a_second(proxy: &Proxy, depth: usize) -> Result<f64> {
    let start = Instant::now() + WARM_UP;
    let tally = Tally {
        depth,
        measured: start..start + MEASURED,
        sent: Cell::new(0),
        granted: Cell::new(0),
    };
    let flooder = || Flooder {
        tally: &tally,
        in_flight: 0,
    };
    Swarm::connect(&[proxy.addr()], CLIENTS, flooder)?.run(Duration::ZERO)?;
    Ok(f64::from(tally.granted.get()) / MEASURED.as_secs_f64())
}

struct Tally {
    depth: usize,
    measured: Range<Instant>,
    sent: Cell<u64>,
    granted: Cell<u32>,
}

/// Its one operation lasts until the end of the measurement.
struct Flooder<'a> {
    tally: &'a Tally,
    in_flight: usize,
}

impl Caller for Flooder<'_> {
    fn begin(&mut self, wires: &mut Wires) -> Result<()> {
        let Tally { depth, sent, .. } = self.tally;
        let mut requests = Vec::new();
        for _ in self.in_flight..*depth {
            let number = sent.replace(sent.get() + 1);
            write!(requests, "LOCK {depth}:{number} {TTL_MS}\r\n")?;
        }
        self.in_flight = *depth;
        Ok(wires.streams[0].write_all(&requests)?)
    }

    fn hear(&mut self, _: usize, reply: &[u8], wires: &mut Wires) -> Result<bool> {
        let (tally, now) = (self.tally, Instant::now());
        self.in_flight -= 1;
        if tally.measured.contains(&now) && granted_token(reply).is_some() {
            tally.granted.update(|granted| granted + 1);
        }
        // A write for each LOCK would cost the CPU that the proxy and the masters need.
        if now < tally.measured.end && self.in_flight <= tally.depth * 9 / 10 {
            self.begin(wires)?;
        }
        Ok(self.in_flight == 0)
    }
}
