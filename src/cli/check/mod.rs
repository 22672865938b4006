//! `check`: a row for each master and shard, and whether locks could be granted safely.

mod info;
mod needs;
mod prefixes;
mod settled;
mod verdict;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::join_all;
use tokio::time::timeout;

use super::flags::CheckFlags;
use super::{block_on, print_warnings, say};
use crate::backend::{Backend, Dialect, Error};
use crate::config::{Config, Endpoint, Pool, Source};
use crate::lock::{GroupSurvey, Vote};
use crate::shard::cluster_masters;
use info::Info;
use settled::Survey;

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

pub fn run(config: &Config, flags: &CheckFlags) -> Result<ExitCode> {
    print_warnings(config);
    block_on(async {
        let mut is_safe = true;
        let surveys = settled::wait(config, flags.wait.unwrap_or_default()).await;
        for (pool, survey) in config.pools.iter().zip(surveys) {
            is_safe &= check_pool(config, pool, survey, flags.settled).await;
        }
        Ok(if is_safe {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    })
}

/// Tells whether the pool could grant every lock safely, and has settled if it must.
async fn check_pool(config: &Config, pool: &Pool, mut groups: Survey, must_settle: bool) -> bool {
    let has_masters = !pool.locks.groups.is_empty();
    let remarks = examine_voters(pool, groups.as_deref_mut().unwrap_or_default()).await;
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
                let shard_rows = join_all(rows_of).await;
                verdicts.extend(shard_rows.iter().filter_map(trouble_with_data));
                rows.extend(shard_rows);
            }
            Err(cause) => verdicts.push(format!("The cluster's masters cannot be found: {cause}.")),
        }
    }
    let mut is_safe = match &groups {
        Ok(groups) => verdict::judge(pool, groups, remarks, &mut verdicts),
        Err(_) if !pool.locks.is_enabled => {
            verdicts.push("Locks are turned off.".to_owned());
            true
        }
        Err(lack) => {
            verdicts.push(format!("Locks cannot be granted: {lack}."));
            false
        }
    };
    match &groups {
        Ok(groups) if must_settle => is_safe &= settled::judge(groups, &mut verdicts),
        // Probes run the gate every few seconds, which is too often to scan the masters.
        Ok(groups) => verdicts.extend(prefixes::warnings(config, pool, groups).await),
        Err(_) => {}
    }
    say(format_args!(
        "Pool {}\n{}{}\n",
        pool.name,
        table(&rows),
        verdicts.join("\n")
    ));
    is_safe
}

/// Takes the vote from each master that lacks something, and gives the remarks on the others.
async fn examine_voters(pool: &Pool, groups: &mut [GroupSurvey]) -> Vec<String> {
    let masters = groups.iter_mut().flat_map(|group| &mut group.masters);
    let examine = async |vote: &mut Vote| {
        let findings = timeout(PATIENCE, needs::examine(&pool.locks, &vote.server)).await;
        match findings.unwrap_or(Err(Error::TimedOut)) {
            Ok(findings) => {
                vote.objection = findings.objection;
                findings.remarks
            }
            Err(error) => {
                let name = &vote.server.name;
                vec![format!(
                    "Not verified: the version and ACL of {name} ({error})."
                )]
            }
        }
    };
    let voters = masters.filter(|vote| vote.objection.is_none());
    join_all(voters.map(examine)).await.concat()
}

fn trouble_with_data([_, name, .., note]: &Row) -> Option<String> {
    (!note.is_empty()).then(|| {
        format!(
            "Shard {name} is DOWN or refuses the proxy. It holds data but no locks; start it, or \
             mend its address, password, ACL or TLS settings."
        )
    })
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
    let backend = Backend::unpooled(name, endpoint);
    let mut connection = backend.connect(Dialect::default()).await?;
    let sent = Instant::now();
    // Even a refusal shows the round trip.
    connection.call(&[b"PING"]).await?;
    let round_trip = format!("{:.2} ms", sent.elapsed().as_secs_f64() * 1000.0);
    let info = Info::ask(&mut connection).await?;
    let version = match (info.field("valkey_version"), info.field("redis_version")) {
        (Some(version), _) => format!("Valkey {version}"),
        (None, Some(version)) => format!("Redis {version}"),
        (None, None) => "?".to_owned(),
    };
    let role = info
        .field("role")
        .unwrap_or("?")
        .replace("slave", "replica");
    let eviction = info.eviction().unwrap_or("?");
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
