//! The question that `probe.lua` is asked, and its answer.

use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::answer::mark_in;
use super::millis;
use crate::resp::{self, Value, encode};

const SCRIPT: &str = include_str!("probe.lua");
/// A placement record of that layout starts so.
pub const LAYOUT_2: &str = "stored layout 2";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// No guard: only what the server is.
    #[default]
    Plain,
    /// What `Keep` would find, with nothing changed.
    Look,
    Keep,
}

/// What a probe does about the placement record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RecordClaim {
    #[default]
    None,
    /// Keeps it alive, but leaves its place free for the record of layout 1.
    Renew,
    /// Also writes it where no other is live.
    Create,
}

/// What a probe does about the record of lists.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ListClaim {
    #[default]
    None,
    /// Adds this proxy's list, unless any but its neighbour is there.
    Join,
    /// If all that are there have lapsed, first drops them but for the neighbour.
    Replace,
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
    /// What this proxy writes in the placement record.
    pub placement: String,
    /// What a proxy of layout 1 with the same settings writes there.
    pub placement_in_layout_1: String,
    pub record_claim: RecordClaim,
    pub timeout: Duration,
    pub list: String,
    pub list_life: Duration,
    pub list_claim: ListClaim,
    pub neighbour: String,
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
        let record_claim = match self.record_claim {
            RecordClaim::None => "none",
            RecordClaim::Renew => "renew",
            RecordClaim::Create => "create",
        };
        let list_claim = match self.list_claim {
            ListClaim::None => "none",
            ListClaim::Join => "join",
            ListClaim::Replace => "replace",
        };
        let ms = |time| millis(time).to_string();
        encode::command(&[
            "EVAL",
            SCRIPT,
            "0",
            mode,
            new_marker,
            history,
            &self.founders,
            &ms(self.own_wait),
            &ms(self.longest_wait),
            &ms(self.record_life),
            &self.prefix,
            &self.placement,
            record_claim,
            master_name,
            &self.may_admit,
            &ms(self.timeout),
            &ms(self.list_life),
            &self.list,
            list_claim,
            &self.neighbour,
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
    /// The field of its state that shows that it votes, for this proxy's list.
    pub voter: String,
    /// Whether this probe recorded that list.
    pub is_listed: bool,
    /// When that list was to lapse, before this probe.
    pub list_until: Instant,
    /// The other lists that are recorded here, and when each lapses or lapsed.
    pub other_lists: Vec<(String, Instant)>,
    /// It has restarted with a voter's marker, and was never a replica.
    pub has_kept_marker: bool,
    /// When the claim of the repair that is under way on it lapses.
    pub claimed_until: Instant,
    /// Told only to a probe that changes nothing.
    pub has_just_rejoined: bool,
}

impl Report {
    fn read(fields: &Fields<'_>, probe: Probe, sent: Instant, received: Instant) -> Self {
        let optional = |name| Some(fields.text(name)).filter(|text| !text.is_empty());
        // 32 bits of milliseconds hold the longest `max_ttl`, and cannot overflow an `Instant`.
        let ms = |number: u64| Duration::from_millis(number.min(u64::from(u32::MAX)));
        let time = |name| ms(fields.number(name));
        let other_list = |text: String| {
            let (left, list) = text.split_once(' ')?;
            Some((list.to_owned(), received + ms(left.parse().ok()?)))
        };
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
            voter: fields.text("voter"),
            is_listed: fields.has("listed"),
            list_until: received + time("list_left"),
            other_lists: fields.all("other_list").filter_map(other_list).collect(),
            has_kept_marker: fields.has("kept"),
            claimed_until: received + time("repair_left"),
            has_just_rejoined: fields.has("has_just_rejoined"),
        }
    }

    /// Whether the placement record, in either layout, agrees with this proxy's settings.
    pub fn has_own_record(&self) -> bool {
        let probe = &self.probe;
        match &self.placement {
            Some((text, _)) => *text == probe.placement || *text == probe.placement_in_layout_1,
            None => probe.record_claim == RecordClaim::Renew,
        }
    }

    /// Going by its placement record.
    pub fn layout(&self) -> Option<u32> {
        let (text, _) = self.placement.as_ref()?;
        Some(if text.starts_with(LAYOUT_2) { 2 } else { 1 })
    }

    /// When its record of layout 1 lapses, if this proxy would rather write that of layout 2.
    pub fn layout_1_until(&self) -> Option<Instant> {
        let (text, until) = self.placement.as_ref()?;
        (self.has_own_record() && *text != self.probe.placement).then_some(*until)
    }

    /// Whether its record holds back the proxies of layout 1, and this proxy knows of none.
    pub fn is_on_layout_2(&self) -> bool {
        self.probe.record_claim == RecordClaim::Create && self.layout() == Some(2)
    }

    /// Whether any list is in use on it.
    pub fn is_busy(&self, now: Instant) -> bool {
        let mut others = self.other_lists.iter();
        self.is_listed || self.list_until > now || others.any(|(_, until)| *until > now)
    }
}

struct Fields<'a>(&'a [Value]);

impl Fields<'_> {
    fn has(&self, name: &str) -> bool {
        !self.text(name).is_empty()
    }

    fn text(&self, name: &str) -> String {
        self.all(name).next().unwrap_or_default()
    }

    fn all(&self, name: &str) -> impl Iterator<Item = String> {
        self.0.chunks(2).filter_map(move |pair| match pair {
            [Value::BulkString(key), Value::BulkString(value)] if key == name.as_bytes() => {
                Some(String::from_utf8_lossy(value).into_owned())
            }
            _ => None,
        })
    }

    fn number(&self, name: &str) -> u64 {
        self.text(name).parse().unwrap_or(0)
    }
}
