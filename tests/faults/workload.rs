//! What the clients do. Each keeps to one role, so that the slow ones do not hold up the quick.

use std::ops::RangeInclusive;
use std::thread::sleep;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::caller::Caller;
use crate::history::{Command, Millis, Reply};
use crate::rig::PROXIES;

pub const MAX_TTL: Millis = 1_000;

/// How many of the locks always have a queue.
const HOT_LOCKS: usize = 2;

pub struct Worker {
    pub caller: Caller,
    locks: usize,
    /// The proxy that it takes its locks through.
    home: usize,
    rng: StdRng,
}

impl Worker {
    pub fn new(caller: Caller, locks: usize, seed: u64) -> Self {
        Self {
            home: caller.id % PROXIES,
            rng: StdRng::seed_from_u64(seed.rotate_left(32) ^ caller.id as u64),
            caller,
            locks,
        }
    }

    pub fn take_turn(&mut self) {
        match self.caller.id / PROXIES % 8 {
            0 => self.queue(),
            1 => self.overstay(),
            2 if self.rng.random() => self.keep_alive(),
            2 => self.heartbeat(),
            _ => self.sprint(),
        }
    }

    /// Takes any lock, and gives it back at once.
    fn sprint(&mut self) {
        let ttl = self.rng.random_range(20..=MAX_TTL);
        let wait = if self.rng.random_bool(0.05) { 50 } else { 0 };
        if !self.lock_one_of(self.locks, Command::lock(ttl, wait)) {
            return;
        }
        if self.rng.random_bool(0.2) {
            self.caller.increment(self.home, || {});
        }
        if self.rng.random_bool(0.1) {
            self.extend();
        }
        self.unlock();
    }

    /// Waits in line for a hot lock.
    fn queue(&mut self) {
        let ttl = self.rng.random_range(20..=MAX_TTL);
        let wait = self.rng.random_range(1..=MAX_TTL);
        if self.lock_one_of(HOT_LOCKS, Command::lock(ttl, wait)) {
            self.caller.increment(self.home, || {});
            self.unlock();
        }
    }

    /// Pauses between a read and a write, near or past the end of its lease, and carries on.
    fn overstay(&mut self) {
        let ttl = self.rng.random_range(20..=MAX_TTL / 2);
        if self.lock_one_of(self.locks, Command::lock(ttl, 100)) {
            let pause = millis(self.rng.random_range(ttl * 9 / 10..=ttl * 2));
            self.caller.increment(self.home, || sleep(pause));
            self.extend();
            self.unlock_or_vanish();
        }
    }

    /// Holds a lock across faults by extending it.
    fn heartbeat(&mut self) {
        if !self.lock_one_of(self.locks, Command::lock(MAX_TTL, 100)) {
            return;
        }
        for _ in 0..self.rng.random_range(1..=8) {
            self.pause(0..=MAX_TTL / 3);
            if self.extend() == Reply::NotHeld {
                break;
            }
        }
        self.unlock_or_vanish();
    }

    /// Has the proxy renew a lock past its ttl. The EXTEND then vouches for all that time.
    fn keep_alive(&mut self) {
        let ttl = self.rng.random_range(MAX_TTL / 5..=MAX_TTL / 2);
        let command = Command::Lock {
            ttl,
            wait: 100,
            keepalive: true,
        };
        if self.lock_one_of(self.locks, command) {
            self.pause(ttl..=ttl * 3);
            self.extend();
            self.unlock_or_vanish();
        }
    }

    fn lock_one_of(&mut self, locks: usize, command: Command) -> bool {
        let lock = self.rng.random_range(0..locks);
        let granted = self.caller.lock(self.home, lock, command);
        if !granted {
            self.pause(1..=20);
        }
        granted
    }

    fn extend(&mut self) -> Reply {
        let (by, reset) = (self.rng.random_range(1..=MAX_TTL), self.rng.random());
        let proxy = self.any_proxy();
        self.caller.call(proxy, Command::Extend { by, reset })
    }

    fn unlock(&mut self) -> Reply {
        let proxy = self.any_proxy();
        self.caller.call(proxy, Command::Unlock)
    }

    /// After a confirmed release the connection stays open, so a renewal that went on would show.
    fn unlock_or_vanish(&mut self) {
        if self.rng.random_bool(0.2) || self.unlock() != Reply::Released {
            self.caller.disconnect(self.home);
        }
    }

    /// A token works through every connection of every proxy.
    fn any_proxy(&mut self) -> usize {
        if !self.rng.random_bool(0.4) {
            return self.home;
        }
        let proxy = self.rng.random_range(0..PROXIES);
        self.caller.change_connection(proxy);
        proxy
    }

    fn pause(&mut self, range: RangeInclusive<Millis>) {
        sleep(millis(self.rng.random_range(range)));
    }
}

pub fn millis(count: Millis) -> Duration {
    Duration::from_millis(count.into())
}
