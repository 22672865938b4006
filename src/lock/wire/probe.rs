//! The question that `probe.lua` is asked, and its answer.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::answer::mark_in;
use super::millis;
use crate::resp::{self, Value, encode};

const SCRIPT: &str = include_str!("probe.lua");

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// No guard: only what the server is.
    #[default]
    Plain,
    /// What `Keep` would find, with nothing changed.
    Look,
    Keep,
}

/// When any of this changes, the master is probed again at once.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Probe {
    pub mode: Mode,
    /// Whether a master without a marker may have lost locks.
    pub group_has_voted: bool,
    /// The markers that first use admits.
    pub founders: String,
    /// Tells probes that were sent after some moment from those sent before it.
    pub round: u64,
    /// The markers of the masters that were waiting when this was made, between spaces.
    pub waiting: String,
    /// The marker that may become a voter, once its wait is over.
    pub may_admit: String,
    pub own_wait: Duration,
    pub longest_wait: Duration,
    pub record_life: Duration,
    pub prefix: String,
    pub placement: String,
    /// Whether to write the placement record, where no other is live.
    pub claims: bool,
}

impl Probe {
    /// `new_marker` must be unique; it is used if the master has no marker under this name.
    pub fn encode(&self, master_name: &str, new_marker: &str) -> Bytes {
        let mode = match self.mode {
            Mode::Plain => "plain",
            Mode::Look => "look",
            Mode::Keep => "keep",
        };
        let history = if self.group_has_voted { "used" } else { "new" };
        let times = [self.own_wait, self.longest_wait, self.record_life];
        let [own_wait, longest_wait, record_life] = times.map(|time| millis(time).to_string());
        let claims = if self.claims { "1" } else { "0" };
        encode::command(&[
            "EVAL",
            SCRIPT,
            "0",
            mode,
            new_marker,
            history,
            &self.founders,
            &own_wait,
            &longest_wait,
            &record_life,
            &self.prefix,
            &self.placement,
            claims,
            master_name,
            &self.may_admit,
        ])
    }
}

/// What is known of a master over its present connection.
#[derive(Debug, Clone)]
pub enum Contact {
    /// An answer is on its way, and is not late yet.
    Expected,
    Lost(Rc<str>),
    /// It answered the probe with an error.
    Failing(Rc<str>),
    Heard(Rc<Report>),
}

impl Contact {
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Heard(report) => Some(report),
            _ => None,
        }
    }

    pub fn from_reply(frame: &[u8], probe: Probe, sent: Instant, received: Instant) -> Self {
        match resp::decode(frame) {
            Ok(Value::Error(text)) => {
                let cause = text.split(" script: ").next().unwrap_or_default();
                Self::Failing(cause.into())
            }
            Ok(Value::Array(fields)) if Fields(&fields).has("role") => Self::Heard(Rc::new(
                Report::read(&Fields(&fields), probe, sent, received),
            )),
            _ => Self::Failing("it does not answer as Redis would".into()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Master,
    Replica,
    ClusterNode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum History {
    /// Its marker shows no earlier life of this group.
    New,
    Used,
    Voter,
}

#[derive(Debug, Clone)]
pub struct Report {
    pub probe: Probe,
    pub sent: Instant,
    pub run_id: String,
    pub role: Role,
    /// The policy by which it can evict keys.
    pub eviction: Option<String>,
    /// INFO does not say whether it can.
    pub hides_eviction: bool,
    pub top_mark: u64,
    /// Its clock in Unix microseconds, and a moment by which it had read that.
    pub time: Option<(u64, Instant)>,
    /// Empty on a server that cannot be given one.
    pub marker: String,
    pub history: History,
    pub waits_until: Instant,
    pub founders: String,
    /// The longest wait that any proxy has recorded here, and when that record lapses.
    pub longest_wait: (Duration, Instant),
    /// The placement that is recorded here, and when that record lapses.
    pub placement: Option<(String, Instant)>,
}

impl Report {
    fn read(fields: &Fields<'_>, probe: Probe, sent: Instant, received: Instant) -> Self {
        let optional = |name| Some(fields.text(name)).filter(|text| !text.is_empty());
        // 32 bits of milliseconds hold the longest `max_ttl`, and cannot overflow an `Instant`.
        let time = |name| Duration::from_millis(fields.number(name).min(u64::from(u32::MAX)));
        Self {
            probe,
            sent,
            run_id: fields.text("run_id"),
            role: match fields.text("role").as_str() {
                "master" => Role::Master,
                "cluster" => Role::ClusterNode,
                _ => Role::Replica,
            },
            eviction: optional("eviction"),
            hides_eviction: fields.has("eviction_hidden"),
            top_mark: optional("top").map_or(0, |top| mark_in(top.as_bytes())),
            time: (fields.text("time").parse().ok()).map(|time| (time, received)),
            marker: fields.text("marker"),
            history: match fields.text("history").as_str() {
                "" | "new" => History::New,
                "voter" => History::Voter,
                _ => History::Used,
            },
            waits_until: received + time("wait_left"),
            founders: fields.text("founders"),
            longest_wait: (time("longest_wait"), received + time("longest_wait_left")),
            placement: optional("placement").map(|text| (text, received + time("placement_left"))),
        }
    }

    pub fn has_own_record(&self) -> bool {
        self.placement
            .as_ref()
            .is_some_and(|(text, _)| *text == self.probe.placement)
    }
}

struct Fields<'a>(&'a [Value]);

impl Fields<'_> {
    fn has(&self, name: &str) -> bool {
        !self.text(name).is_empty()
    }

    fn text(&self, name: &str) -> String {
        let value = self.0.chunks(2).find_map(|pair| match pair {
            [Value::BulkString(key), Value::BulkString(value)] if key == name.as_bytes() => {
                Some(value)
            }
            _ => None,
        });
        value
            .map(|value| String::from_utf8_lossy(value).into_owned())
            .unwrap_or_default()
    }

    fn number(&self, name: &str) -> u64 {
        self.text(name).parse().unwrap_or(0)
    }
}
