//! After the faults have stopped: nothing may be left behind, and every proxy must grant.

mod terms;
mod waiter;

use std::rc::Rc;

use futures::future::select;

use crate::client::{Client, shown};
use crate::executor::{MS, Micros};
use crate::fleet::Fleet;
use crate::history::{BUSY_NEIGHBOUR, Broken, Hold, NAMES, UNWANTED};
use crate::master::Master;
use crate::proxy::Connection;
use crate::scenario::{Fault, Loss};

const LONGEST_BACKOFF: Micros = 250 * MS;
const PROBE_INTERVAL: Micros = 500 * MS;
const TICKET_LEASE: Micros = 720 * MS;
/// The state, and the records of waits, timeouts, lists and the placement.
const FIXED_KEYS: usize = 5;

pub async fn check(fleet: &Rc<Fleet>) {
    let (world, scenario) = (&fleet.world, &fleet.world.scenario);
    let delays = scenario.proxies.iter().flat_map(|proxy| &proxy.delays);
    let round_trip = delays.map(|[there, back]| there + back).max().unwrap() * 9 / 8;
    let max_ttl = scenario.all_settings().map(|it| it.max_ttl).max().unwrap();
    let timeout = scenario.all_settings().map(|it| it.timeout).max().unwrap();

    world.executor.sleep_until(world.settles_at.get()).await;
    world
        .executor
        .sleep(LONGEST_BACKOFF + 3 * timeout + 8 * round_trip)
        .await;
    check_litter(fleet);

    if scenario.changes_list() {
        check_settled(fleet, (max_ttl + timeout + 3 * PROBE_INTERVAL) * 4).await;
    } else if scenario.loses_data() && scenario.rejoins && round_trip < timeout / 2 {
        check_rejoined(fleet, 30 * (timeout + round_trip) + 4 * PROBE_INTERVAL).await;
        if scenario.seed.is_multiple_of(3) && scenario.has_one_max_ttl() && max_ttl > 1000 * MS {
            check_grant_during_rejoin(fleet, 12 * round_trip).await;
        }
    }
    if scenario.has_long_max_ttl() {
        // Sitting out the restart guard, or the leases that nobody gave up, would take too long.
        if scenario.loses_data() {
            return;
        }
        release_all(fleet).await;
    }
    if scenario.loses_data() || scenario.guard == "strict" {
        let wait = max_ttl * 51 / 50 + 2 * PROBE_INTERVAL;
        world.executor.sleep(wait).await;
    }
    if scenario.seed.is_multiple_of(5) {
        let neighbour = Box::pin(keep_the_mark_moving(fleet));
        select(Box::pin(check_free_name(fleet, round_trip)), neighbour).await;
    }
    check_used_names(fleet, max_ttl * 2 + 3 * TICKET_LEASE + 4 * scenario.scale).await;

    if scenario.has_terms() {
        terms::check(fleet, round_trip).await;
    }

    if scenario.seed % 7 == 3 && !scenario.changes_list() && round_trip < timeout / 4 {
        waiter::check_extension(fleet, round_trip, timeout).await;
    }

    // It is slow to wait for everything to expire, so few runs do.
    if scenario.seed.is_multiple_of(1000) {
        world.executor.sleep(61_000 * MS + max_ttl).await;
        for master in fleet
            .masters
            .iter()
            .filter(|it| it.key_count() > FIXED_KEYS)
        {
            world.report(Broken::KeysLeft, format!("on {}", master.name));
        }
    }
}

/// Whether the condition comes to hold within that time.
async fn comes_true(fleet: &Fleet, patience: Micros, condition: impl Fn() -> bool) -> bool {
    let deadline = fleet.world.now() + patience;
    while !condition() && fleet.world.now() < deadline {
        fleet.world.executor.sleep(50 * MS).await;
    }
    condition()
}

/// The masters of the first proxy's list.
fn listed(fleet: &Fleet) -> Vec<&Master> {
    let (settings, masters) = (fleet.proxies[0].settings.get(), fleet.masters.iter());
    let listed = masters.enumerate().filter(|it| settings.lists(it.0));
    listed.map(|(_, master)| &**master).collect()
}

async fn check_rejoined(fleet: &Fleet, patience: Micros) {
    let masters = listed(fleet);
    let (voters, all) = (
        || masters.iter().filter(|it| it.votes()).count(),
        masters.len(),
    );
    if voters() > all / 2 && !comes_true(fleet, patience, || voters() == all).await {
        let details = "a master has not rejoined".to_owned();
        fleet.world.report(Broken::NoProgress, details);
    }
}

/// A lock that is granted before its proxy has seen the master vote again must still reach it.
async fn check_grant_during_rejoin(fleet: &Rc<Fleet>, patience: Micros) {
    let (world, masters) = (&fleet.world, listed(fleet));
    if masters.len() != 3 || !masters.iter().all(|it| it.votes()) {
        return;
    }
    let (master, loss) = (0, Loss::RestartEmpty);
    fleet.apply(Fault::LoseData { master, loss });
    let deadline = world.now() + 3000 * MS;
    while !masters[0].votes() && world.now() < deadline {
        world.executor.sleep(5 * MS).await;
    }
    let client = client(fleet, "the witness", UNWANTED);
    let via = Connection::to(&fleet.proxies[0].workers()[0]);
    let Ok(hold) = client
        .lock(&via, via.proxy().settings.get().max_ttl, "")
        .await
    else {
        return;
    };
    let has_arrived = || masters[0].holds(UNWANTED).iter().any(|it| it.0[40] == b'|');
    if masters[0].votes()
        && !comes_true(fleet, PROBE_INTERVAL + patience, has_arrived).await
        && client.with(hold, |it| it.is_valid_at(world.now()))
    {
        world.report(Broken::LeftOnBareQuorum, client.with(hold, |it| it.title()));
    }
    client.unlock(&via, hold).await;
}

/// Every proxy has one list by now, and they must finish the change to it by themselves.
async fn check_settled(fleet: &Fleet, patience: Micros) {
    let settings = fleet.proxies[0].settings.get();
    if fleet
        .proxies
        .iter()
        .any(|it| it.settings.get().left_out != settings.left_out)
    {
        return;
    }
    let listed = listed(fleet);
    let names: String = listed.iter().map(|master| master.name).collect();
    let is_settled = |master: &&Master| master.votes() && master.lists() == [(names.clone(), true)];
    if !comes_true(fleet, patience, || listed.iter().all(is_settled)).await {
        let details = format!("the change to {names} has not been finished");
        fleet.world.report(Broken::NoProgress, details);
    }
    fleet.world.executor.sleep(2 * PROBE_INTERVAL).await;
}

fn check_litter(fleet: &Fleet) {
    let (world, scenario) = (&fleet.world, &fleet.world.scenario);
    if scenario.kills_proxies()
        || scenario.loses_data()
        || scenario.changes_list()
        || scenario.clocks_jump()
    {
        return;
    }
    for master in &fleet.masters {
        let stored = master
            .all_holds()
            .map(|(name, (value, _))| (name, value[..40].to_vec()));
        let stored: Vec<_> = stored.collect();
        for entry @ (name, token) in stored.iter().chain(&*master.untouched.borrow()) {
            // A library's hold is not known by its token.
            if token.starts_with(b"40") {
                continue;
            }
            let history = world.history.borrow();
            let was_lengthened_in_vain = |hold: &Hold| {
                let lengthened = master
                    .lengthened_at
                    .borrow()
                    .get(entry)
                    .copied()
                    .unwrap_or(0);
                let lacks = |it: &&Rc<Master>| it.value_of(hold.name, token).is_none();
                (hold.refused).is_some_and(|sent| hold.end < sent && sent < lengthened)
                    && fleet.masters.iter().filter(lacks).count() * 2 != fleet.masters.len()
            };
            let broken = match history
                .holds
                .iter()
                .find(|it| it.name == *name && it.token.as_bytes() == token)
            {
                None => Broken::AttemptLeft,
                Some(hold) if hold.is_released => Broken::ReleasedLockLeft,
                Some(hold) if stored.contains(entry) && was_lengthened_in_vain(hold) => {
                    Broken::RefusedExtendLeft
                }
                Some(_) => continue,
            };
            drop(history);
            let token = token[34..].escape_ascii();
            world.report(broken, format!("{} was left with {token}", master.name));
        }
    }
}

fn client(fleet: &Rc<Fleet>, title: &str, name: usize) -> Client {
    let (fleet, title) = (Rc::clone(fleet), title.to_owned());
    Client { fleet, title, name }
}

async fn release_all(fleet: &Rc<Fleet>) {
    let via = Connection::to(&fleet.proxies[0].workers()[0]);
    for (master, name) in keys(fleet) {
        for (value, _) in master.holds(name) {
            let token = String::from_utf8_lossy(&value[..40]);
            let holds = &fleet.world.history;
            for hold in holds
                .borrow_mut()
                .holds
                .iter_mut()
                .filter(|it| it.name == name && it.token == token)
            {
                hold.given_up.get_or_insert(fleet.world.now());
            }
            via.call(&format!("UNLOCK {} {token}", NAMES[name].name))
                .await;
        }
    }
}

fn keys(fleet: &Fleet) -> impl Iterator<Item = (&Rc<Master>, usize)> {
    let names = |master| (0..NAMES.len()).map(move |name| (master, name));
    fleet.masters.iter().flat_map(names)
}

async fn keep_the_mark_moving(fleet: &Rc<Fleet>) {
    let (world, client) = (&fleet.world, client(fleet, "the neighbour", BUSY_NEIGHBOUR));
    let via = Connection::to(&fleet.proxies[0].workers()[0]);
    loop {
        if let Ok(hold) = client.lock(&via, world.scenario.scale * 2, "").await {
            client.unlock(&via, hold).await;
        }
        world.executor.sleep(world.scenario.scale / 12).await;
    }
}

/// One plain LOCK through each worker must do, however busy other names are.
async fn check_free_name(fleet: &Rc<Fleet>, round_trip: Micros) {
    let client = client(fleet, "the witness", UNWANTED);
    for worker in fleet.proxies.iter().flat_map(|proxy| proxy.workers()) {
        demand(&client, &Connection::to(&worker), "").await;
        fleet.world.executor.sleep(round_trip).await;
    }
}

async fn check_used_names(fleet: &Rc<Fleet>, patience: Micros) {
    let world = &fleet.world;
    for name in world.names.iter().copied().take(2) {
        let client = client(fleet, "the witness", name);
        for proxy in &fleet.proxies {
            let via = Connection::to(&proxy.workers()[0]);
            demand(&client, &via, &format!(" WAIT {}", patience / MS)).await;
        }
    }
}

async fn demand(client: &Client, via: &Connection, options: &str) {
    let world = &client.fleet.world;
    match client.lock(via, world.scenario.scale * 2, options).await {
        Ok(hold) => client.unlock(via, hold).await,
        Err(reply) => {
            let (name, reply) = (NAMES[client.name].name, shown(reply.as_ref()));
            let details = format!("proxy {} answers {reply} for {name}", via.proxy().index);
            world.report(Broken::NoProgress, details);
        }
    }
}
