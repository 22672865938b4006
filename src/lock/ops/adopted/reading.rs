//! What an adopted key's lock is, going by what the masters show. Pure.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::lock::quorum::{Quorum, is_quorum};
use crate::lock::rules::Rules;
use crate::lock::wire::{Answer, Hold, Label, Sighting, Token};

/// Whoever has a lock.
#[derive(Debug, Clone)]
pub struct Occupant {
    /// What a client may rely on. `None` for another program's key with no expiry.
    pub ttl: Option<Duration>,
    /// `None` unless it came through an adopted key.
    pub hold: Option<AdoptedHold>,
}

impl Occupant {
    /// A rival's attempt, or a waiter whose turn it is.
    pub const PASSING: Self = Self {
        ttl: Some(Duration::from_millis(10)),
        hold: None,
    };
}

#[derive(Debug, Clone)]
pub struct AdoptedHold {
    pub value: Bytes,
    pub(super) token: Token,
    pub(super) valid_until: Instant,
    /// The highest version that was seen. A failed command may have left it on one master alone.
    pub(super) highest: u64,
    /// The highest that a quorum has reached. Every later reading sees it, or a higher one.
    pub(super) agreed: u64,
}

/// Differs between two readings if the lock has been changed in between, but for a hold that has
/// come and gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Watched {
    Free,
    Adopted(Token, u64),
    Other,
}

impl Watched {
    pub fn of(occupant: Option<&Occupant>) -> Self {
        match occupant.map(|it| &it.hold) {
            None => Self::Free,
            Some(Some(hold)) => Self::Adopted(hold.token, hold.highest),
            Some(None) => Self::Other,
        }
    }
}

/// Holds that were not adopted all count as one holder, who has no token here.
type Holder = Option<Token>;

pub struct Sightings<'a>(pub &'a [Answer]);

impl Sightings<'_> {
    /// The holder that has a quorum, or `Some(None)` if none can have.
    pub fn verdict(&self) -> Option<Option<Holder>> {
        let is_held = |holder: &Holder| self.is_quorum(|seen| holder_in(seen) == Some(*holder));
        match self.holders().find(is_held) {
            Some(holder) => Some(Some(holder)),
            None => (self.is_quorum(|_| true) && self.possible().is_empty()).then_some(None),
        }
    }

    /// The holders that no quorum is known to lack.
    pub fn possible(&self) -> Vec<Holder> {
        let mut possible = Vec::new();
        for holder in self.holders() {
            // Of several holds, a master shows only one.
            let lacks = |seen: &Sighting| holder_in(seen) != Some(holder) && seen.holds <= 1;
            if !possible.contains(&holder) && !self.is_quorum(lacks) {
                possible.push(holder);
            }
        }
        possible
    }

    pub fn occupant(
        &self,
        holder: Holder,
        rules: &Rules,
        asked: Instant,
        now: Instant,
    ) -> Occupant {
        let quorum = Quorum::of(self.0);
        let own = self
            .seen()
            .filter(move |seen| holder_in(seen) == Some(holder));
        let left = quorum.reaches(own.clone().map(|seen| seen.ttl.unwrap_or(Duration::MAX)));
        let validity = |left| rules.validity(left, now - asked).unwrap_or_default();
        let ttl = (left != Some(Duration::MAX)).then(|| validity(left.unwrap_or_default()));
        let labels = own.filter_map(|seen| Some(adopted_in(seen)?.1));
        let versions = labels.clone().map(|label| label.version);
        let hold = holder.zip(labels.max_by_key(|label| label.version));
        let hold = hold.map(|(token, label)| AdoptedHold {
            value: Bytes::copy_from_slice(label.value),
            token,
            valid_until: now + ttl.unwrap_or_default(),
            highest: label.version,
            agreed: quorum.reaches(versions).unwrap_or(0),
        });
        Occupant { ttl, hold }
    }

    pub fn is_quorum(&self, test: impl Fn(&Sighting) -> bool) -> bool {
        is_quorum(
            self.0,
            |answer| matches!(answer, Answer::Seen(seen) if test(seen)),
        )
    }

    fn holders(&self) -> impl Iterator<Item = Holder> {
        self.seen().filter_map(holder_in)
    }

    fn seen(&self) -> impl Iterator<Item = &Sighting> + Clone {
        self.0.iter().filter_map(|answer| match answer {
            Answer::Seen(seen) => Some(&**seen),
            _ => None,
        })
    }
}

fn holder_in(seen: &Sighting) -> Option<Holder> {
    (seen.holder.is_some()).then(|| adopted_in(seen).map(|(token, _)| token))
}

fn adopted_in(seen: &Sighting) -> Option<(Token, Label<'_>)> {
    let (token, body, _) = Hold::split(seen.holder.as_ref()?)?;
    Some((token, Label::parse(body).filter(|_| token.is_adopted())?))
}
