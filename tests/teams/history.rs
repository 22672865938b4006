//! LOCKHISTORY, the log of events, and LOCKINFO FULL.

use std::time::{Instant, UNIX_EPOCH};

use testbed::{Client, Grant, Proxy, Redis, Value, locks, proxy, wait_for, wait_until};

use crate::rig::{OPS, Servers, log_in, reload, start, users, wait_for_waiters};

fn pool(servers: &Servers, history: &Redis, more: &str) -> String {
    let setting = format!("history: {{server: '{history}'{more}}}");
    servers.pool(&[&setting]) + &users(&[OPS, "app: {"])
}

fn unix_ms() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn number(entry: &Value, field: &str) -> i64 {
    entry.field(field).text().parse().unwrap()
}

fn column(entries: &Value, field: &str) -> Vec<String> {
    let entries = entries.items().iter();
    entries
        .map(|entry| entry.field(field).text().to_owned())
        .collect()
}

fn is_of(entry: &Value, proxy: &Proxy) -> bool {
    entry
        .field("proxy")
        .text()
        .ends_with(&format!(":{}", proxy.port()))
}

/// Something that happened between two readings of the clock.
struct Seen<T> {
    from: i64,
    value: T,
    to: i64,
}

fn see<T>(action: impl FnOnce() -> T) -> Seen<T> {
    let (from, value) = (unix_ms(), action());
    Seen {
        from,
        value,
        to: unix_ms(),
    }
}

fn lock(client: &mut Client, rest: &str) -> Seen<Grant> {
    see(|| client.call(format!("LOCK job {rest}")).grant())
}

#[test]
fn it_agrees_with_what_clients_saw_of_waits_an_expiry_a_break_and_a_killed_proxy() {
    let (servers, history) = (Servers::start(), Redis::start());
    let [one, two] = [(); 2].map(|()| start(pool(&servers, &history, "")));
    let (mut ops, mut near, mut far) = (
        log_in(&one, "ops"),
        log_in(&one, "app"),
        log_in(&two, "app"),
    );
    ops.call("CLIENT SETNAME console");

    let first = lock(&mut near, "60000 OWNER first");
    far.send("LOCK job 1500 WAIT 60000 OWNER sleeper");
    wait_for_waiters(&two, 1);
    let release = see(|| near.call(format!("UNLOCK job {}", first.value.token)));
    let sleeper = Seen {
        from: release.from,
        ..see(|| far.read().grant())
    };
    let stuck = lock(&mut near, "60000 WAIT 60000 OWNER stuck");
    assert_eq!(
        near.call(format!("FENCED job {} SET k new", stuck.value.fence)),
        "OK"
    );
    for write in ["SET k old", "LPOP k"] {
        far.call(format!("FENCED job {} {write}", sleeper.value.fence))
            .assert_error("STALE", &[]);
    }
    let broken = see(|| ops.call("LOCKBREAK job"));
    let doomed = lock(&mut far, "3000 WAIT 60000 KEEPALIVE 0 OWNER doomed");
    wait_until("it to outlive its first lease", || {
        number(&ops.call("LOCKHISTORY job")[0], "held") > 3500
    });
    let kill = see(|| two.kill());
    let last = lock(&mut near, "60000 WAIT 60000 OWNER last");

    let entries = ops.call("LOCKHISTORY job");
    assert_eq!(
        column(&entries, "owner"),
        ["last", "doomed", "stuck", "sleeper", "first"]
    );
    assert_eq!(
        column(&entries, "ended"),
        ["held", "expired", "broken", "expired", "released"]
    );
    assert_eq!(
        column(&entries, "broken_by"),
        ["", "", "ops console", "", ""]
    );
    assert_eq!(column(&entries, "stale"), ["0", "0", "0", "2", "0"]);
    assert_eq!(column(&entries, "user"), ["app"; 5]);
    let seen = [
        (&last, &one),
        (&doomed, &two),
        (&stuck, &one),
        (&sleeper, &two),
        (&first, &one),
    ];
    for (entry, (grant, proxy)) in entries.items().iter().zip(seen) {
        assert_eq!(number(entry, "fence"), grant.value.fence);
        assert_eq!(number(entry, "waited"), grant.value.waited);
        assert!(
            (grant.from..=grant.to).contains(&number(entry, "granted_at")),
            "{entry:?}"
        );
        assert!(is_of(entry, proxy) && !format!("{entries:?}").contains(&grant.value.token));
    }
    let end =
        |index: usize| number(&entries[index], "granted_at") + number(&entries[index], "held");
    assert!((release.from..=release.to).contains(&end(4)));
    assert_eq!(number(&entries[3], "held"), sleeper.value.validity);
    assert!((broken.from..=broken.to).contains(&end(2)));
    assert!((kill.from..=last.to).contains(&end(1)));

    let until = number(&entries[2], "granted_at");
    assert_eq!(
        column(
            &ops.call(format!("LOCKHISTORY job UNTIL {until} COUNT 2")),
            "owner"
        ),
        ["stuck", "sleeper"]
    );
    assert!(ops.call("LOCKHISTORY other").items().is_empty());
    ops.call("HELLO 3");
    assert!(matches!(
        ops.call("LOCKHISTORY job COUNT 1")[0],
        Value::Map(_)
    ));
    for wrong in [
        "",
        "job COUNT 0",
        "job COUNT",
        "job UNTIL x",
        "job COUNT 1 COUNT 1",
        "job ALL",
    ] {
        ops.call(format!("LOCKHISTORY {wrong}"))
            .assert_error("ERR", &["The form is"]);
    }
}

#[test]
fn each_hold_of_a_name_has_an_entry_and_an_end_of_its_own() {
    let (servers, history) = (Servers::start(), Redis::start());
    let proxy = start(pool(&servers, &history, ""));
    let mut ops = log_in(&proxy, "ops");
    let readers = [(); 3].map(|()| ops.call("LOCK doc 60000 SHARED").grant());
    assert_eq!(ops.call(format!("UNLOCK doc {}", readers[1].token)), 1);
    assert_eq!(
        column(&ops.call("LOCKHISTORY doc"), "ended"),
        ["held", "released", "held"]
    );
    assert_eq!(ops.call("LOCKBREAK doc"), 1);
    assert_eq!(
        column(&ops.call("LOCKHISTORY doc"), "ended"),
        ["broken", "released", "broken"]
    );

    for _ in 0..2 {
        ops.call("LOCK job 60000 ID s3cret").grant();
    }
    assert_eq!(ops.call("UNLOCK job ID s3cret"), 1);
    assert_eq!(
        column(&ops.call("LOCKHISTORY job"), "ended"),
        ["released"; 2]
    );

    let both = ops.call("LOCKALL 2 a b 60000").grant();
    assert_eq!(ops.call(format!("UNLOCK a {}", both.token)), 1);
    assert_eq!(column(&ops.call("LOCKHISTORY a"), "ended"), ["released"]);
    assert_eq!(column(&ops.call("LOCKHISTORY b"), "ended"), ["held"]);
}

#[test]
fn it_tells_of_a_lost_renewal_and_of_a_wait_for_a_quorum() {
    let (masters, history) = (Redis::start_many(3), Redis::start());
    let setting = format!("history: {{server: '{history}'}}");
    let proxy = start(locks(&masters, &["timeout: 1000", &setting]));
    let (mut holder, mut waiter) = (proxy.client(), proxy.client());
    holder.call("LOCK job 3000 WAIT 30000 KEEPALIVE 0").grant();
    masters[..2].iter().for_each(Redis::freeze);
    waiter.send("LOCK other 5000 WAIT 60000");
    wait_until("no quorum", || {
        proxy.metric("redlock_lock_quorum", &[]) == Some(0.0)
    });
    assert!(holder.is_closed());
    assert!(waiter.is_silent_for(std::time::Duration::from_millis(500)));
    masters[..2].iter().for_each(Redis::thaw);
    let waited = waiter.read().grant().waited;
    assert_eq!(column(&proxy.call("LOCKHISTORY job"), "ended"), ["lost"]);
    let no_quorum = number(&proxy.call("LOCKHISTORY other")[0], "no_quorum");
    assert!(
        (400..=waited).contains(&no_quorum),
        "{no_quorum} of {waited}"
    );
}

#[test]
fn a_history_server_that_is_frozen_or_dead_costs_no_lock_anything() {
    let (servers, history) = (Servers::start(), Redis::start());
    let proxy = start(pool(&servers, &history, ""));
    let mut app = log_in(&proxy, "app");
    let mut cycle = || {
        let token = app.call("LOCK job 60000 WAIT 30000").grant().token;
        assert_eq!(app.call(format!("UNLOCK job {token}")), 1);
    };
    let count = |fate| {
        proxy
            .metric(&format!("redlock_lock_events_{fate}_total"), &[])
            .unwrap()
    };
    history.freeze();
    (0..50).for_each(|_| cycle());
    assert_eq!(count("stored"), 0.0);
    history.kill();
    wait_until("the events to be dropped", || count("dropped") == 100.0);
    log_in(&proxy, "app")
        .call("LOCKHISTORY job")
        .assert_error("ERR", &["history server"]);
    history.restart();
    cycle();
    wait_until("events to be stored", || count("stored") == 2.0);
    assert_eq!(proxy.log().matches("so events are dropped").count(), 1);

    reload(&proxy, servers.pool(&[]) + &users(&["app: {"]));
    cycle();
    app.call("LOCKHISTORY job")
        .assert_error("ERR", &["locks.history"]);
    assert_eq!([count("stored"), count("dropped")], [2.0, 100.0]);
}

#[test]
fn it_is_trimmed_by_size_and_by_age() {
    let (servers, history) = (Servers::start(), Redis::start());
    let proxy = start(pool(&servers, &history, ", max_size: 4MiB"));
    let mut app = log_in(&proxy, "app");
    let command = format!("LOCK job 60000 SHARED OWNER {}", "o".repeat(250));
    let fences = Vec::from_iter((0..600).map(|_| app.call(&command).grant().fence.to_string()));
    let kept = column(&app.call("LOCKHISTORY job COUNT 1000"), "fence");
    assert!((20..200).contains(&kept.len()), "{}", kept.len());
    assert!(
        fences
            .iter()
            .rev()
            .zip(&kept)
            .all(|(granted, kept)| granted == kept)
    );

    reload(&proxy, pool(&servers, &history, ", keep: 1s, name: short"));
    app.call("LOCK job 60000 SHARED").grant();
    wait_until("it to be too old", || {
        app.call("LOCKHISTORY job").items().is_empty()
    });
    let key = wait_for("its stream", || {
        history.call("KEYS *:short:*").items().first().cloned()
    });
    assert!((1..=11_000).contains(&history.call(format!("PTTL {}", key.text())).int()));
}

#[test]
fn every_event_is_logged_with_no_token_even_in_a_flood_and_at_the_exit() {
    let servers = Servers::start();
    let builder = proxy!().pool(servers.pool(&["log_events: true"]));
    let proxy = builder.args(["--log-format", "json"]).start();
    let mut client = proxy.client();
    let mut grants = Vec::new();
    for _ in 0..150 {
        let grant = client
            .call_args(&["LOCK", "a\n\"b", "60000", "WAIT", "30000", "OWNER", "me"])
            .grant();
        assert_eq!(client.call_args(&["UNLOCK", "a\n\"b", &grant.token]), 1);
        grants.push(grant);
    }
    assert!(proxy.terminate().success());
    let log = proxy.log();
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let events = Vec::from_iter(lines.filter(|line| line["message"] == "lock event"));
    assert_eq!(events.len(), 300);
    for (pair, grant) in events.chunks(2).zip(grants) {
        assert_eq!(
            [&pair[0]["event"], &pair[0]["owner"], &pair[1]["event"]],
            ["granted", "me", "released"]
        );
        assert!(
            pair.iter()
                .all(|it| it["lock"] == "a\n\"b" && it["fence"] == grant.fence)
        );
        assert!(!log.contains(&grant.token));
    }
}

#[test]
fn lockinfo_full_names_each_holds_client_so_that_it_can_be_killed() {
    let (servers, history) = (Servers::start(), Redis::start());
    let [one, two] = [(); 2].map(|()| start(pool(&servers, &history, "")));
    let plain = servers.proxy(&users(&[OPS]));
    let [mut near, mut waiter, mut far] = [&one, &one, &two].map(|proxy| log_in(proxy, "app"));
    let ids = [&mut near, &mut far, &mut waiter].map(|it| it.call("CLIENT ID").int().to_string());
    let mut ops = log_in(&one, "ops");
    assert!(ops.call("LOCKINFO job FULL").is_nil());
    let began = Instant::now();
    far.call("LOCK job 60000 SHARED OWNER far").grant();
    far.call("LOCKHISTORY job");
    near.call("LOCK job 60000 SHARED KEEPALIVE 0 OWNER near")
        .grant();
    waiter.send("LOCK job 5000 WAIT 600000 OWNER writer");
    wait_until("the waiter to be in line", || {
        number(&ops.call("LOCKINFO job"), "waiters") == 1
    });

    let info = ops.call("LOCKINFO job FULL");
    let (holders, line) = (info.field("holders"), info.field("line"));
    assert_eq!((number(&info, "holds"), number(&info, "waiters")), (2, 1));
    assert_eq!(column(holders, "owner"), ["near", "far"]);
    assert_eq!(column(holders, "client"), ids[..2]);
    assert!(is_of(&holders[0], &one) && is_of(&holders[1], &two) && is_of(&line[0], &one));
    assert!(number(&holders[1], "age") <= began.elapsed().as_millis() as i64 + 5);
    assert!((1..=60_000).contains(&number(&holders[1], "ttl")));
    assert_eq!(
        [column(line, "owner"), column(line, "client")],
        [["writer"], [&ids[2]]]
    );
    let unknown = log_in(&plain, "ops").call("LOCKINFO job full");
    assert_eq!(column(unknown.field("holders"), "proxy"), ["", ""]);

    assert_eq!(ops.call(format!("CLIENT KILL ID {}", ids[0])), 1);
    assert!(near.is_closed());
    ops.call("LOCKINFO job ALL")
        .assert_error("ERR", &["[FULL]"]);
}

#[test]
fn an_adopted_key_has_a_history_and_is_timed_and_its_value_is_never_shown() {
    let (servers, history) = (Servers::start(), Redis::start());
    let settings = [
        &format!("history: {{server: '{history}'}}"),
        "adopt: [{pattern: 'lock:*', strip: 'lock:'}]",
    ];
    let proxy = start(servers.pool(&settings) + &users(&[OPS]));
    let mut ops = log_in(&proxy, "ops");
    assert_eq!(ops.call("SET lock:job s3cret NX PX 60000"), "OK");
    let info = ops.call("LOCKINFO job FULL");
    servers.masters.iter().for_each(Redis::freeze);
    let release =
        "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end";
    ops.send_args(&["EVAL", release, "1", "lock:job", "s3cret"]);
    assert!(ops.is_silent_for(std::time::Duration::from_millis(500)));
    servers.masters.iter().for_each(Redis::thaw);
    assert_eq!(ops.read(), 1);

    let (slow, grants) = (ops.call("PROXY SLOWLOG GET"), ops.call("LOCKHISTORY job"));
    assert_eq!(slow[0][3], ["EVAL", release, "1", "lock:job", "(redacted)"]);
    assert_eq!(column(&grants, "ended"), ["released"]);
    assert!(is_of(&info.field("holders")[0], &proxy), "{info:?}");
    let shown = format!("{info:?}{slow:?}{grants:?}");
    assert!(!shown.contains("s3cret"), "{shown}");
}
