//! A client with the habits of one lock library or another. It sends one command at a time.

use std::cell::Cell;
use std::rc::Rc;

use futures::future::join;
use redlock_proxy::resp::Value;

use super::leases::{BlindCommand, Lease, Leases};
use crate::client::shown;
use crate::dice::Dice;
use crate::executor::{MS, Micros};
use crate::fleet::Fleet;
use crate::history::{Broken, NAMES};
use crate::proxy::Connection;
use crate::scenario::{ClientPlan, Fault};

/// A command's words. K, V and T stand for the key, the value and a ttl.
struct Form {
    title: &'static str,
    words: &'static [&'static str],
}

const fn form(title: &'static str, words: &'static [&'static str]) -> Form {
    Form { title, words }
}

macro_rules! script {
    ($title:literal, $($text:literal),+) => {
        form($title, &["EVAL", concat!($($text),+), "1", "K", "V", "T"])
    };
}

const SET_NX: Form = form("SET NX", &["SET", "K", "V", "NX", "PX", "T"]);
const BARE_EXPIRE: Form = form("PEXPIRE", &["PEXPIRE", "K", "T"]);
const BARE_DELETE: Form = form("DEL", &["DEL", "K"]);
const ABSENT_OR_MINE: Form = script!(
    "SET if absent or mine",
    "local value = redis.call('get', KEYS[1]) if not value or value == ARGV[1] then ",
    "return redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2]) end"
);
const EXPIRE: Form = form("SET if mine", &["SET", "K", "V", "IFEQ", "V", "PX", "T"]);
const DELETE: Form = script!(
    "DEL if mine",
    "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1])"
);
const TIME_LEFT: Form = script!(
    "PTTL if mine",
    "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('pttl', KEYS[1])"
);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Values {
    Fresh,
    OnePerClient,
    OneForAll,
}

pub struct Library {
    fleet: Rc<Fleet>,
    plan: ClientPlan,
    dice: Dice,
    proxy: Cell<usize>,
    next_proxy: Cell<Option<usize>>,
    values: Values,
    checks_value: bool,
    /// Its latest.
    lease: Cell<Option<usize>>,
}

impl Library {
    pub async fn work(fleet: Rc<Fleet>, plan: ClientPlan) {
        let dice = Dice::new(fleet.world.scenario.seed, "library", plan.id);
        let library = Self {
            values: dice.pick(&[
                Values::Fresh,
                Values::OnePerClient,
                Values::OnePerClient,
                Values::OneForAll,
            ]),
            checks_value: dice.chance(0.7),
            proxy: Cell::new(plan.proxy),
            next_proxy: Cell::new(None),
            lease: Cell::new(None),
            fleet,
            plan,
            dice,
        };
        for round in 0..library.plan.rounds {
            library.pause().await;
            if !library.fleet.world.has_faults.get() {
                return;
            }
            let value = match library.values {
                Values::Fresh => format!("{}-{round}", library.plan.id),
                Values::OnePerClient => format!("client-{}", library.plan.id),
                Values::OneForAll => "1".to_owned(),
            };
            library.round(&value).await;
        }
    }

    async fn round(&self, value: &str) {
        let (dice, is_own_value) = (&self.dice, self.values != Values::OneForAll);
        let is_held = match dice.up_to(if is_own_value { 3 } else { 0 }) {
            0 => self.set_ttl(&SET_NX, value).await,
            1 => self.set_ttl(&SET_NX, value).await || self.ask_time_left(value).await,
            _ => {
                self.set_ttl(&ABSENT_OR_MINE, value).await
                    || self.set_ttl(&ABSENT_OR_MINE, value).await
            }
        };
        if !is_held {
            if is_own_value && dice.chance(0.2) {
                self.send(&DELETE, value, 0).await;
            }
            return;
        }
        if is_own_value && dice.chance(self.plan.is_unlucky) {
            self.outrun_own_release(value).await;
        }
        while self.fleet.world.has_faults.get() && dice.chance(self.plan.extends) {
            self.pause().await;
            let form = if self.checks_value {
                &EXPIRE
            } else {
                &BARE_EXPIRE
            };
            if !self.set_ttl(form, value).await && dice.chance(0.6) {
                break;
            }
        }
        match dice.chance(self.plan.overstays) {
            true => {
                self.fleet
                    .world
                    .executor
                    .sleep(dice.up_to(self.plan.ttl))
                    .await
            }
            false => self.pause().await,
        }
        self.send(
            if self.checks_value {
                &DELETE
            } else {
                &BARE_DELETE
            },
            value,
            0,
        )
        .await;
    }

    /// A new ttl and then a release may each reach only the first master, through two proxies. The
    /// client then asks for the lock again through a third, ahead of the rest of that release.
    async fn outrun_own_release(&self, value: &str) {
        let (fleet, length) = (&self.fleet, self.fleet.world.scenario.scale * 2);
        let stall_soon = async |proxy| {
            fleet.world.executor.sleep(self.dice.up_to(MS / 2)).await;
            for master in (1..fleet.masters.len()).filter(|_| fleet.world.has_faults.get()) {
                fleet.apply(Fault::Stall {
                    proxy,
                    master,
                    length,
                });
            }
        };
        self.next_proxy.set(Some(0));
        join(self.set_ttl(&EXPIRE, value), stall_soon(0)).await;
        self.next_proxy.set(Some(1));
        join(self.send(&DELETE, value, 0), stall_soon(1)).await;
        self.next_proxy.set(Some(2));
        self.set_ttl(&ABSENT_OR_MINE, value).await;
        fleet.world.executor.sleep(length).await;
    }

    async fn set_ttl(&self, form: &Form, value: &str) -> bool {
        let (dice, sent) = (&self.dice, self.fleet.world.now());
        let max_ttl = self.fleet.proxies[self.proxy.get()].settings.get().max_ttl;
        let ttl = match dice.chance(self.plan.asks_long_ttls) {
            true => max_ttl,
            false => dice.between(self.plan.ttl / dice.pick(&[2, 2, 16])..=self.plan.ttl),
        };
        let ttl = (ttl.min(max_ttl) / MS).max(1) * MS;
        let reply = self.send(form, value, ttl).await;
        let is_set = matches!(reply, Some(Value::SimpleString(_) | Value::Integer(1)));
        if is_set {
            self.rely_on(sent, ttl);
        }
        is_set
    }

    /// After an acquire whose outcome it does not know.
    async fn ask_time_left(&self, value: &str) -> bool {
        let sent = self.fleet.world.now();
        let Some(Value::Integer(left @ 1..)) = self.send(&TIME_LEFT, value, 0).await else {
            return false;
        };
        self.rely_on(sent, left as u64 * MS);
        true
    }

    fn rely_on(&self, asked: Micros, ttl: Micros) {
        let (world, end) = (&self.fleet.world, asked + ttl);
        let (leases, granted) = (&mut world.history.borrow_mut().leases.all, world.now());
        let lease = leases.len();
        if let Some(earlier) = self.lease.replace(Some(lease)) {
            leases[earlier].end = leases[earlier].end.min(granted);
        }
        leases.push(Lease {
            name: self.plan.name,
            client: self.plan.id,
            asked,
            granted,
            end,
            unprotected_at: None,
        });
        let looks = (granted..end)
            .step_by(world.scenario.scale as usize / 4)
            .take(20);
        for at in looks {
            let fleet = Rc::clone(&self.fleet);
            world
                .executor
                .at(at, move || Leases::look_for_opening(&fleet, lease));
        }
    }

    async fn send(&self, form: &Form, value: &str, ttl: Micros) -> Option<Value> {
        let (world, client, title) = (&self.fleet.world, self.plan.id, form.title);
        let (key, ttl_ms, sent) = (
            NAMES[self.plan.name].key,
            (ttl / MS).to_string(),
            world.now(),
        );
        let writes_to_hold = ![SET_NX.title, TIME_LEFT.title].contains(&title);
        let lease = self.lease.get().filter(|_| writes_to_hold).map(|lease| {
            Leases::look_for_opening(&self.fleet, lease);
            let end = &mut world.history.borrow_mut().leases.all[lease].end;
            (lease, std::mem::replace(end, (*end).min(sent + ttl)))
        });
        let fill = |word: &&'static str| match *word {
            "K" => key,
            "V" => value,
            "T" => &ttl_ms,
            word => word,
        };
        let (via, words) = (self.connect(), Vec::from_iter(form.words.iter().map(fill)));
        let proxy = self.proxy.get();
        world.note(|| {
            format!("client {client} sends to proxy {proxy}: {title}, {key} {value} {ttl_ms}")
        });
        let reply = via.call_adopted(key, &words).await;
        world.note(|| {
            format!(
                "client {client} gets for {title}: {}",
                shown(reply.as_ref())
            )
        });
        if let Some((lease, lease_end)) = lease
            && (self.values == Values::OneForAll || !form.words.contains(&"V"))
        {
            let answered = world.now();
            let command = BlindCommand {
                lease,
                lease_end,
                sent,
                answered,
            };
            world
                .history
                .borrow_mut()
                .leases
                .blind_commands
                .push(command);
        }
        let causes = [
            "NOQUORUM",
            "max_ttl",
            "LOCKBREAK",
            "other clients changed it",
        ];
        if let Some(Value::Error(text)) = &reply
            && !causes.iter().any(|cause| text.contains(cause))
        {
            world.report(Broken::IllegalReply, format!("{title} got {text}"));
        }
        reply
    }

    fn connect(&self) -> Connection {
        let proxies = &self.fleet.proxies;
        if let Some(proxy) = self.next_proxy.take() {
            self.proxy.set(proxy);
        } else if self.dice.chance(self.plan.changes_proxies) {
            self.proxy.set(self.dice.index(proxies.len()));
        }
        let workers = proxies[self.proxy.get()].workers();
        Connection::to(&workers[self.dice.index(workers.len())])
    }

    async fn pause(&self) {
        let length = self.dice.up_to(self.plan.pace * 2);
        self.fleet.world.executor.sleep(length).await;
    }
}
