//! Who counts, and when enough of them agree. Pure.

pub mod backlog;
pub mod roles;
pub mod seats;
pub mod tally;
#[cfg(test)]
mod tests;

/// A master's place in its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MasterId(pub usize);

/// Pairs each master's item, such as its answer, with its id.
pub fn by_master<T>(items: &[T]) -> impl Iterator<Item = (MasterId, &T)> + Clone {
    (0..).map(MasterId).zip(items)
}

/// More than half of a group's configured masters. Any two quorums share a master.
#[derive(Debug, Clone, Copy)]
pub struct Quorum {
    masters: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ballot {
    Won,
    Lost,
    Pending,
}

impl Quorum {
    /// For a list with one item for each master.
    pub fn of<T>(masters: &[T]) -> Self {
        let masters = masters.len();
        Self { masters }
    }

    pub fn needed(self) -> usize {
        self.masters / 2 + 1
    }

    pub fn is_every_master(self) -> bool {
        self.needed() == self.masters
    }

    /// Takes each master's vote, or `None` if that may still come.
    pub fn decide(self, votes: impl Iterator<Item = Option<bool>>) -> Ballot {
        let (mut yes, mut open) = (0, 0);
        for vote in votes {
            yes += usize::from(vote == Some(true));
            open += usize::from(vote.is_none());
        }
        match self.needed() {
            needed if yes >= needed => Ballot::Won,
            needed if yes + open < needed => Ballot::Lost,
            _ => Ballot::Pending,
        }
    }

    /// The highest value that a quorum reaches, from at most one value for each master.
    pub fn reaches<T: Ord + Copy>(self, values: impl Iterator<Item = T> + Clone) -> Option<T> {
        let is_reached =
            |value: &T| values.clone().filter(|other| other >= value).count() >= self.needed();
        values.clone().filter(is_reached).max()
    }
}

/// Whether a quorum passes the test, given one item for each master.
pub fn is_quorum<T>(masters: &[T], test: impl Fn(&T) -> bool) -> bool {
    Quorum::of(masters).decide(masters.iter().map(|item| Some(test(item)))) == Ballot::Won
}
