//! `check`: a row for each master and shard, and whether locks could be granted.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::join_all;
use tokio::time::timeout;

use super::{block_on, say};
use crate::backend::{Backend, Dialect, Error};
use crate::config::{Config, Endpoint, Pool, RestartGuard, Source};
use crate::lock::{GroupSurvey, Vote, survey};
use crate::shard::cluster_masters;

const PATIENCE: Duration = Duration::from_secs(3);
const HEADINGS: [&str; 9] = [
    "KIND",
    "NAME",
    "ADDRESS",
    "VERSION",
    "ROUND TRIP",
    "ROLE",
    "EVICTION",
    "VOTES",
    "NOTE",
];

type Row = [String; HEADINGS.len()];

pub fn run(config: &Config) -> Result<ExitCode> {
    block_on(async {
        let mut can_grant = true;
        for pool in &config.pools {
            can_grant &= check_pool(pool).await;
        }
        Ok(if can_grant {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    })
}

/// Tells whether the pool could grant every lock.
async fn check_pool(pool: &Pool) -> bool {
    let has_masters = !pool.locks.groups.is_empty();
    let groups = survey(pool).await;
    let mut rows = vec![HEADINGS.map(String::from)];
    for group in groups.iter().flatten() {
        let kind = match (has_masters, group.name.as_str()) {
            (false, _) => "shard".to_owned(),
            (true, "") => "master".to_owned(),
            (true, name) => format!("master of {name}"),
        };
        let row = |vote| master_row(&kind, vote);
        rows.extend(join_all(group.masters.iter().map(row)).await);
    }
    let mut verdicts = Vec::new();
    // In single-master mode the shards have been listed already, as the masters that they are.
    if has_masters || groups.is_err() {
        match shards(pool).await {
            Ok(shards) => {
                let rows_of = shards
                    .iter()
                    .map(|(name, endpoint)| row("shard", name, endpoint));
                rows.extend(join_all(rows_of).await);
            }
            Err(cause) => verdicts.push(format!("The cluster's masters cannot be found: {cause}.")),
        }
    }
    let can_grant = match &groups {
        Ok(groups) => judge(pool, groups, &mut verdicts),
        Err(lack) => {
            verdicts.push(format!("Locks cannot be granted: {lack}."));
            false
        }
    };
    say(format_args!(
        "Pool {}\n{}{}\n",
        pool.name,
        table(&rows),
        verdicts.join("\n")
    ));
    can_grant
}

async fn shards(pool: &Pool) -> Result<Vec<(String, Endpoint)>, String> {
    match &pool.data.source {
        Source::Cluster(seeds) => cluster_masters(seeds).await,
        Source::Servers(servers) => Ok(servers
            .iter()
            .map(|server| (server.name.clone(), server.endpoint.clone()))
            .collect()),
    }
}

fn judge(pool: &Pool, groups: &[GroupSurvey], verdicts: &mut Vec<String>) -> bool {
    let voters = |group: &GroupSurvey| {
        group
            .masters
            .iter()
            .filter(|vote| vote.objection.is_none())
            .count()
    };
    let has_quorum = |group: &GroupSurvey| voters(group) >= group.needed;
    let can_grant = groups.iter().all(has_quorum);
    let outcome = |can| {
        if can {
            "Locks can be granted"
        } else {
            "Locks CANNOT be granted"
        }
    };
    if pool.locks.groups.is_empty() {
        let (usable, all) = (
            groups.iter().filter(|group| has_quorum(group)).count(),
            groups.len(),
        );
        verdicts.push(format!(
            "{}: {usable} of {all} shards can hold theirs. In single-master mode, a crash or \
             failover of a shard can give two holders.",
            outcome(can_grant)
        ));
        return can_grant;
    }
    for group in groups {
        let of_group = if group.name.is_empty() {
            String::new()
        } else {
            format!(" of group {}", group.name)
        };
        let (voters, all, needed) = (voters(group), group.masters.len(), group.needed);
        let outcome = outcome(has_quorum(group));
        verdicts.push(format!(
            "{outcome}: {voters} of {all} masters{of_group} may vote, {needed} needed."
        ));
    }
    if pool.locks.restart_guard == RestartGuard::Off {
        verdicts.push(
            "The restart guard is off: a master that restarts empty can give two holders."
                .to_owned(),
        );
    }
    can_grant
}

async fn master_row(kind: &str, vote: &Vote) -> Row {
    let mut row = row(kind, &vote.server.name, &vote.server.endpoint).await;
    let [.., votes, note] = &mut row;
    *votes = if vote.objection.is_none() {
        "yes"
    } else {
        "no"
    }
    .to_owned();
    *note = vote.objection.clone().unwrap_or_default();
    row
}

async fn row(kind: &str, name: &str, endpoint: &Endpoint) -> Row {
    let facts = timeout(PATIENCE, facts(name, endpoint))
        .await
        .unwrap_or(Err(Error::TimedOut));
    let ([version, round_trip, role, eviction], note) = match facts {
        Ok(facts) => (facts, String::new()),
        Err(error) => (
            ["-"; 4].map(String::from),
            format!("it cannot be read ({error})"),
        ),
    };
    let (kind, name, address) = (
        kind.to_owned(),
        name.to_owned(),
        endpoint.address.to_string(),
    );
    [
        kind,
        name,
        address,
        version,
        round_trip,
        role,
        eviction,
        "-".to_owned(),
        note,
    ]
}

async fn facts(name: &str, endpoint: &Endpoint) -> Result<[String; 4], Error> {
    let backend = Backend::new("", "server", name, endpoint.clone(), Default::default());
    let mut connection = backend.connect(Dialect::default()).await?;
    let sent = Instant::now();
    // Even a refusal shows the round trip.
    connection.call(&[b"PING"]).await?;
    let round_trip = format!("{:.2} ms", sent.elapsed().as_secs_f64() * 1000.0);
    let info = connection.demand(&["INFO"]).await?;
    let info = String::from_utf8_lossy(&info);
    let field = |name: &str| {
        info.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    };
    let version = match field("valkey_version") {
        Some(version) => format!("Valkey {version}"),
        None => format!("Redis {}", field("redis_version").unwrap_or("?")),
    };
    let role = field("role").unwrap_or("?").replace("slave", "replica");
    let eviction = match (field("maxmemory"), field("maxmemory_policy")) {
        (Some("0"), _) | (_, Some("noeviction")) => "none",
        (_, policy) => policy.unwrap_or("?"),
    };
    Ok([version, round_trip, role, eviction.to_owned()])
}

fn table(rows: &[Row]) -> String {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let line = |row: &Row| {
        let cells = row
            .iter()
            .enumerate()
            .map(|(column, cell)| format!("{cell:0$}", width(column)));
        format!("  {}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
