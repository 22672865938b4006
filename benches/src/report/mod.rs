//! Turns the outcomes into Markdown and a chart.

mod chart;
mod tables;
mod units;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::contest::Plan;
use crate::meter::proc_field;
use crate::rows::{Outcome, Row};

const BEGIN: &str = "<!-- results: `benches/run --write` rewrites this section -->";
const END: &str = "<!-- end of results -->";

pub type Results<'a> = [(&'a Row, Outcome)];

/// Prints the tables and draws the chart. Only with `write` does either go into `docs/`.
pub fn publish(plan: &Plan, results: &Results, root: &Path, write: bool) -> Result<()> {
    let markdown = format!("{}\n\n{}", conditions(plan), tables::render(results));
    println!("\n{markdown}");
    let folder = root.join(if write { "docs" } else { "benches/target" });
    if let Some(chart) = chart::render(results) {
        let path = folder.join("performance.svg");
        fs::create_dir_all(&folder)?;
        fs::write(&path, chart)?;
        eprintln!("Drew {}", path.display());
    }
    if write {
        let path = folder.join("performance.md");
        let page = fs::read_to_string(&path)?;
        let missing = || format!("{} needs the lines {BEGIN} and {END}", path.display());
        let (head, rest) = page.split_once(BEGIN).with_context(missing)?;
        let (_, tail) = rest.split_once(END).with_context(missing)?;
        let section = format!("![Throughput beside the peers](performance.svg)\n\n{markdown}");
        fs::write(&path, format!("{head}{BEGIN}\n\n{section}\n{END}{tail}"))?;
        eprintln!("Rewrote the results in {}", path.display());
    }
    Ok(())
}

fn conditions(plan: &Plan) -> String {
    let unknown = || "unknown".to_owned();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let cpu = proc_field("cpuinfo", "model name").unwrap_or_else(unknown);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version = |program: &Path| version(program).unwrap_or_else(unknown);
    let peers = match plan.has_peers {
        true => format!(
            ", twemproxy {} and etcd {}",
            version(Path::new("nutcracker")),
            version(Path::new("etcd"))
        ),
        false => String::new(),
    };
    format!(
        "Measured on {cores} cores of {cpu} under Linux {}, with Redis {}{peers}.\n\
         Figures are medians of {} turns of {} s.",
        kernel.trim().split('-').next().unwrap_or_default(),
        version(&testbed::redis_program()),
        plan.rounds,
        plan.turn.as_secs_f64(),
    )
}

/// The first dotted number that `program --version` prints.
fn version(program: &Path) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat()).ok()?;
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    numbers.find(|word| word.contains('.')).map(str::to_owned)
}
