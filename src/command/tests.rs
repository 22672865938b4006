//! The table against a real server, and against its page in the docs.

use std::collections::{BTreeMap, BTreeSet};

use testbed::{Redis, Value as Reply};

use super::table::TABLE;
use super::*;
use crate::resp;

const CORPUS: &str = include_str!("../../tests/proxying/corpus.txt");

/// Redis's own key specifications are misled by these, or do not cover them.
const TRAPS: &[(&str, &[usize])] = &[
    (
        "XREADGROUP GROUP STREAMS STREAMS COUNT 1 STREAMS a b > >",
        &[7, 8],
    ),
    ("SORT k BY STORE GET STORE LIMIT 0 1", &[1]),
    ("SORT k STORE a STORE b", &[1, 5]),
    ("GEORADIUSBYMEMBER k STORE 1 km STOREDIST STORE", &[1, 6]),
    ("MIGRATE h 1 k 0 1 AUTH KEYS", &[3]),
    ("MIGRATE h 1 k 0 1 AUTH2 KEYS KEYS KEYS a b", &[10, 11]),
    ("EVAL s 2 k", &[]),
    ("EVAL s -1 k", &[]),
    ("XREAD STREAMS", &[]),
];

fn request(line: &str) -> Request {
    Request::from_args(&line.split(' ').collect::<Vec<_>>())
}

fn learn(redis: &Redis, name: &str, learned: &mut Learned) {
    let reply = redis.client().call_raw(format!("COMMAND INFO {name}"));
    let Ok(resp::Value::Array(descriptions)) = resp::decode(&reply) else {
        panic!("no description of {name}");
    };
    learned.learn(name.as_bytes(), &descriptions[0]);
}

#[test]
fn rows_agree_with_the_servers_own() {
    let redis = Redis::start();
    let commands = redis.call("COMMAND");
    let mut learned = Learned::default();
    let mut compared = 0;
    for command in commands.items() {
        learn(&redis, command[0].text(), &mut learned);
        let subcommands = command.items().get(9).map_or(&[][..], Reply::items);
        for description in subcommands.iter().chain([command]) {
            // A newer server's other commands are learned.
            let Some(spec) = named(description[0].bytes()) else {
                continue;
            };
            let arity = description[1].int();
            let least = arity.unsigned_abs() as usize;
            assert!(spec.accepts(least), "{spec:?}");
            assert!(arity > 0 || spec.accepts(least + 7), "{spec:?}");
            if matches!(spec.route, Route::Keyed | Route::Split(_) | Route::Blocking) {
                let mut words: Vec<&str> = spec.name.split('|').collect();
                words.resize(if arity > 0 { least } else { least + 4 }, "2");
                let request = Request::from_args(&words);
                let theirs = learned.lookup(&request).unwrap();
                assert_eq!(spec.only_reads(), theirs.only_reads(), "{spec:?}");
                let is_described = theirs.route != Route::SoleShard;
                assert!(
                    !is_described || spec.keys(&request) == theirs.keys(&request),
                    "{spec:?}"
                );
            }
            compared += 1;
        }
    }
    assert!(compared > 300, "only {compared} commands were compared");
}

#[test]
fn keys_are_those_that_the_server_finds() {
    let redis = Redis::start();
    let mut compared = 0;
    for line in CORPUS
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let theirs = redis.call(format!("COMMAND GETKEYS {line}"));
        let request = request(line);
        let Some(spec) = lookup(&request).filter(|_| !theirs.is_error()) else {
            continue;
        };
        let keys = spec
            .keys(&request)
            .into_iter()
            .filter_map(|at| request.arg(at));
        let theirs: BTreeSet<_> = theirs.items().iter().map(Reply::bytes).collect();
        assert_eq!(keys.collect::<BTreeSet<_>>(), theirs, "{line}");
        compared += 1;
    }
    assert!(compared > 200, "only {compared} commands were compared");
}

#[test]
fn a_value_that_reads_like_a_keyword_is_not_taken_for_one() {
    for (line, keys) in TRAPS {
        let request = request(line);
        assert_eq!(
            &lookup(&request).unwrap().keys(&request)[..],
            *keys,
            "{line}"
        );
    }
    let blocks = |line| lookup(&request(line)).unwrap().blocks(&request(line));
    assert!(blocks("XREAD COUNT 1 block 0 STREAMS s $"));
    assert!(!blocks("XREADGROUP GROUP BLOCK BLOCK STREAMS BLOCK >"));
}

#[test]
fn no_request_is_too_short_for_its_row() {
    for spec in TABLE {
        for count in 1..8 {
            let request = Request::from_args(&vec!["9"; count]);
            assert!(spec.keys(&request).iter().all(|at| *at < count), "{spec:?}");
            assert!(spec.key_patterns(&request).is_empty());
        }
    }
}

fn heading(spec: &Spec) -> Option<&'static str> {
    Some(match spec.route {
        Route::Container | Route::Lock | Route::Fenced | Route::Local(Local::LockHistory) => {
            return None;
        }
        _ if spec.name.ends_with("|help") => return None,
        Route::Keyed if spec.guarded => "By key, if allowed",
        Route::Keyed => "By key",
        Route::Split(_) => "Split",
        Route::Blocking => "Blocking",
        Route::AnyShard if spec.guarded => "Any shard, if allowed",
        Route::AnyShard => "Any shard",
        Route::EveryShard(_) if spec.guarded => "Every shard, if allowed",
        Route::EveryShard(_) | Route::Scan | Route::Wait => "Every shard",
        Route::SoleShard if spec.guarded => "One-shard pools, if allowed",
        Route::SoleShard => "One-shard pools",
        Route::Publish(_) | Route::Subscription(_) => "Pub/sub",
        Route::Transaction(_) => "Transactions",
        Route::Unsupported(_) | Route::Local(Local::Cluster) => "Not supported",
        Route::Local(_) if spec.guarded => "The proxy, if allowed",
        Route::Local(_) => "The proxy",
    })
}

#[test]
fn the_docs_list_every_command() {
    let mut groups: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (heading, spec) in TABLE.iter().filter_map(|spec| Some((heading(spec)?, spec))) {
        groups
            .entry(heading)
            .or_default()
            .push(spec.name.replace('|', " ").to_uppercase());
    }
    let scripted = TABLE.iter().filter(|spec| spec.survives_lua);
    groups.insert(
        "Pipelined under FENCED",
        scripted.map(|spec| spec.name.to_uppercase()).collect(),
    );
    let row =
        |(heading, names): (&str, Vec<String>)| format!("| {heading} | {} |\n", names.join(", "));
    let table: String = groups.into_iter().map(row).collect();
    let page = include_str!("../../docs/redis-commands.md");
    assert!(
        page.contains(&table),
        "docs/redis-commands.md should have these rows:\n{table}"
    );
}

#[test]
fn the_manual_has_a_page_for_each_command_of_the_proxys_own() {
    let own = TABLE.iter().filter(|spec| spec.is_about_locks());
    let pages: BTreeSet<_> = MANUAL.iter().map(|page| page.name).collect();
    assert_eq!(own.map(|spec| spec.name).collect::<BTreeSet<_>>(), pages);
}
