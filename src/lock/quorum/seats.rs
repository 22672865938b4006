//! Which permit to ask for. A permit is a numbered seat, and a master gives each seat to one party.

use std::cell::{Cell, RefCell};

use super::is_quorum;
use crate::lock::wire::{Answer, Seats};

const MOST_KEPT: usize = 16;

/// What one worker believes of a lock's seats. This decides speed, never safety.
#[derive(Default)]
pub struct KnownSeats {
    /// Those that its own clients have given back.
    freed: RefCell<Vec<u16>>,
    /// Likely to be given back next.
    pub oldest: Cell<Option<u16>>,
    /// Nothing has shown any but those in `freed` to be free.
    pub are_taken: Cell<bool>,
}

impl KnownSeats {
    pub fn note_freed(&self, seat: u16) {
        let mut freed = self.freed.borrow_mut();
        freed.truncate(MOST_KEPT - 1);
        freed.push(seat);
    }

    pub fn has_freed(&self) -> bool {
        !self.freed.borrow().is_empty()
    }

    pub fn take_best(&self) -> Option<u16> {
        self.freed.borrow_mut().pop().or_else(|| self.oldest.take())
    }
}

fn seats_in(answers: &[Answer]) -> impl Iterator<Item = &Seats> + Clone {
    answers.iter().filter_map(|answer| match answer {
        Answer::SeatTaken(seats) => Some(&**seats),
        _ => None,
    })
}

/// After a refusal: the seat that most masters offer, if a quorum may have one. `random` spreads
/// rivals over the seats that are as good.
pub fn offered(answers: &[Answer], tried: &[u16], random: usize) -> Option<u16> {
    let may_have_room = |answer: &Answer| match answer {
        Answer::SeatTaken(seats) => !seats.offered.is_empty(),
        other => other.is_done() || other.is_pending() || *other == Answer::LowFence,
    };
    let offers = seats_in(answers).flat_map(|seats| &seats.offered);
    let offers = offers.filter(|seat| !tried.contains(seat));
    let support = |seat: &u16| offers.clone().filter(|other| *other == seat).count();
    let most = offers.clone().map(support).max()?;
    let best: Vec<_> = offers.clone().filter(|it| support(it) == most).collect();
    is_quorum(answers, may_have_room).then(|| *best[random % best.len()])
}

/// A guess for the next attempt, when all are taken.
pub fn likely_to_be_freed(answers: &[Answer]) -> Option<u16> {
    seats_in(answers).next().map(|seats| seats.first_to_end)
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::time::Duration;

    use super::*;

    fn taken(offered: &[u16]) -> Answer {
        Answer::SeatTaken(Rc::new(Seats {
            offered: offered.to_vec(),
            first_to_end: 0,
            ends_in: Duration::ZERO,
        }))
    }

    #[test]
    fn the_best_seat_that_is_untried_is_chosen_while_a_quorum_may_have_room() {
        let answers = [taken(&[1, 2]), taken(&[2, 3]), taken(&[])];
        assert_eq!(offered(&answers, &[], 7), Some(2));
        assert_eq!(
            [0, 1].map(|it| offered(&answers, &[2], it)),
            [Some(1), Some(3)]
        );
        assert_eq!(offered(&answers, &[1, 2, 3], 0), None);
        assert_eq!(
            offered(&[taken(&[1]), taken(&[]), taken(&[])], &[], 0),
            None
        );
        assert_eq!(
            offered(&[taken(&[1]), taken(&[]), Answer::Pending], &[], 0),
            Some(1)
        );
    }
}
