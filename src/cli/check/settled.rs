//! `--settled`: whether every master votes and no change is under way, and the wait for that.

use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::time::sleep;

use crate::cli::complain;
use crate::config::Config;
use crate::lock::{GroupSurvey, survey};

const BETWEEN_SURVEYS: Duration = Duration::from_millis(200);
const BETWEEN_REMINDERS: Duration = Duration::from_secs(5);

/// A pool's groups, or why it can have no locks.
pub type Survey = Result<Vec<GroupSurvey>, &'static str>;

/// Surveys the pools until all have settled or the time is up, and gives the last survey of each.
pub async fn wait(config: &Config, limit: Duration) -> Vec<Survey> {
    let (start, mut progress) = (Instant::now(), Progress::default());
    loop {
        let surveys = join_all(config.pools.iter().map(|pool| survey(pool))).await;
        let mut awaited = Vec::new();
        for (pool, survey) in config.pools.iter().zip(&surveys) {
            let causes = unsettled(survey.as_deref().unwrap_or_default()).into_iter();
            awaited.extend(causes.map(|cause| format!("pool {}: {cause}", pool.name)));
        }
        let waited = start.elapsed();
        if awaited.is_empty() || waited >= limit {
            return surveys;
        }
        if progress.is_news(&awaited, waited) {
            let (waited, limit) = (waited.as_secs(), humantime::format_duration(limit));
            for cause in awaited {
                complain(format_args!("waiting, {waited}s of {limit}: {cause}"));
            }
        }
        sleep(BETWEEN_SURVEYS.min(limit - waited)).await;
    }
}

/// Adds its findings to `lines`, and tells whether these groups have settled.
pub fn judge(groups: &[GroupSurvey], lines: &mut Vec<String>) -> bool {
    let causes = unsettled(groups);
    lines.extend(causes.iter().map(|cause| format!("NOT SETTLED: {cause}.")));
    if causes.is_empty() {
        lines.push("Settled: every master votes, and no change is under way.".to_owned());
    }
    causes.is_empty()
}

/// What keeps these groups from being settled.
fn unsettled(groups: &[GroupSurvey]) -> Vec<String> {
    let masters = groups.iter().flat_map(|group| &group.masters);
    let silent = masters.filter_map(|vote| {
        let (name, objection) = (&vote.server.name, vote.objection.as_ref()?);
        Some(format!("{name} has no vote: {objection}"))
    });
    let changes = groups.iter().filter_map(|group| group.change.clone());
    silent.chain(changes).collect()
}

/// What was last shown, and when.
#[derive(Default)]
struct Progress(Option<(String, Duration)>);

impl Progress {
    /// A time that counts down is not news, until a reminder is due.
    fn is_news(&mut self, causes: &[String], waited: Duration) -> bool {
        let words = causes.concat().replace(|c: char| c.is_ascii_digit(), "");
        let is_old =
            |(shown, at): &(String, Duration)| *shown == words && waited < *at + BETWEEN_REMINDERS;
        let is_news = !self.0.as_ref().is_some_and(is_old);
        if is_news {
            self.0 = Some((words, waited));
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_shown_when_the_cause_changes_and_every_few_seconds() {
        let mut progress = Progress::default();
        let steps = [
            (0, "is down"),
            (1, "waits 9000 ms"),
            (5, "waits 5000 ms"),
            (6, "waits 4000 ms"),
            (7, "waits 3000 ms"),
        ];
        let shown =
            steps.map(|(at, cause)| progress.is_news(&[cause.into()], Duration::from_secs(at)));
        assert_eq!(shown, [true, true, false, true, false]);
    }
}
