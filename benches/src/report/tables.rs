//! The Markdown tables.

use super::Results;
use super::units::{memory, rate, time};
use crate::contest::Entry;
use crate::rows::{Check, Outcome};

const TARGETS: &str = "### Targets

| Work | Figure | Measured | Target | Met |
|---|---|--:|--:|---|
";

const MEASUREMENTS: &str = "### Measurements

| Work | Contestant | A second | Spread | p50 | p99 | Proxy CPU | Server CPU | Peak memory |
|---|---|--:|--:|--:|--:|--:|--:|--:|
";

pub fn render(results: &Results) -> String {
    let targets = body(results, |of| of.checks.iter().map(check_cells).collect());
    let measurements = body(results, |of| of.entries.iter().map(entry_cells).collect());
    format!("{TARGETS}{targets}\n{MEASUREMENTS}{measurements}")
}

/// The `lines` of each outcome, the first of them behind its row's title.
fn body(results: &Results, lines: impl Fn(&Outcome) -> Vec<String>) -> String {
    let mut text = String::new();
    for (row, outcome) in results {
        for (index, cells) in lines(outcome).iter().enumerate() {
            let title = if index == 0 { row.title } else { "" };
            text += &format!("| {title} | {cells} |\n");
        }
    }
    text
}

fn check_cells(check: &Check) -> String {
    let (target, met) = match check.verdict() {
        Some((target, true)) => (target, "yes"),
        Some((target, false)) => (target, "**no**"),
        None => (String::new(), ""),
    };
    format!("{} | {} | {target} | {met}", check.what, check.figure())
}

fn entry_cells(entry: &Entry) -> String {
    let sample = &entry.sample;
    let if_proxied = |text| Some(text).filter(|_| sample.peak_bytes > 0.0);
    let cells = [
        entry.label.clone(),
        rate(sample.rate),
        format!("{:.0}%", entry.spread * 100.0),
        time(sample.p50),
        time(sample.p99),
        if_proxied(time(sample.proxy_cpu)).unwrap_or_default(),
        time(sample.server_cpu),
        if_proxied(memory(sample.peak_bytes)).unwrap_or_default(),
    ];
    cells.join(" | ")
}
