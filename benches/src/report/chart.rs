//! The README's chart: a panel of bars for each headline row.

use super::{Results, units};
use crate::contest::Entry;
use crate::rows::PROXY;

/// The rows in the left and right columns.
const COLUMNS: [&[&str]; 2] = [&["lock", "handoff"], &["set-get", "pipeline", "mget"]];
const COLUMN_WIDTH: usize = 420;
const LABEL_WIDTH: usize = 116;
const LONGEST_BAR: f64 = 230.0;
const LINE: usize = 24;
const PANEL_GAP: usize = 12;
// There is no background, so each colour must stand out from both a white and a black page.
const TEXT: &str = "#737c88";
const OURS: &str = "#e0483e";
const THEIRS: &str = "#8b949e";

/// `None` if no headline row was run.
pub fn render(results: &Results) -> Option<String> {
    let (mut panels, mut height) = (String::new(), 0);
    for (column, names) in COLUMNS.iter().enumerate() {
        let mut top = 0;
        for (row, outcome) in results.iter().filter(|(row, _)| names.contains(&row.name)) {
            let left = column * COLUMN_WIDTH;
            let panel = panel(row.title, &outcome.entries);
            panels += &format!("<g transform=\"translate({left} {top})\">\n{panel}</g>\n");
            top += (outcome.entries.len() + 1) * LINE + PANEL_GAP;
        }
        height = height.max(top);
    }
    let width = COLUMNS.len() * COLUMN_WIDTH;
    (height > 0).then(|| {
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{TEXT}">
<title>Operations a second: redlock-proxy beside its peers. Longer is better.</title>
{panels}</svg>
"#
        )
    })
}

fn panel(title: &str, entries: &[Entry]) -> String {
    let mut entries = entries.to_vec();
    entries.sort_by(|a, b| b.sample.rate.total_cmp(&a.sample.rate));
    let mut svg = format!("<text y=\"16\" font-size=\"14\" font-weight=\"bold\">{title}</text>\n");
    for (index, Entry { label, sample, .. }) in entries.iter().enumerate() {
        let length = (LONGEST_BAR * sample.rate / entries[0].sample.rate).max(1.0);
        let colour = if label == PROXY { OURS } else { THEIRS };
        let top = (index + 1) * LINE + 2;
        let baseline = top + 13;
        let (label_end, figure_start) = (LABEL_WIDTH - 8, LABEL_WIDTH as f64 + length + 6.0);
        let figure = units::rate(sample.rate);
        svg += &format!(
            r#"<text x="{label_end}" y="{baseline}" text-anchor="end">{label}</text>
<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1}" height="17" rx="2" fill="{colour}"/>
<text x="{figure_start:.1}" y="{baseline}">{figure}/s</text>
"#
        );
    }
    svg
}
