//! Which clients are closed when the budget runs out. Pure.

use std::cmp::Reverse;

/// A holder of locks that keeps no more than this is behaving.
const BEHAVING_BYTES: usize = 1024 * 1024;
/// This part of the budget is freed beyond what is needed, so that the next request has room.
const MARGIN_PART: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct Usage {
    pub bytes: usize,
    pub holds_locks: bool,
    /// Its bytes are about to be freed.
    pub is_closing: bool,
}

impl Usage {
    fn is_spared(&self) -> bool {
        self.holds_locks && self.bytes <= BEHAVING_BYTES
    }
}

/// The largest go first. Behaving holders go last, and only while they fill half of the budget.
pub fn to_close<T>(
    clients: impl Iterator<Item = (T, Usage)>,
    used: usize,
    limit: usize,
) -> Vec<(T, Usage)> {
    let sized = clients.filter(|(_, usage)| usage.bytes > 0);
    let (closing, mut open): (Vec<_>, Vec<_>) = sized.partition(|(_, usage)| usage.is_closing);
    let mut used = used.saturating_sub(closing.iter().map(|(_, usage)| usage.bytes).sum());
    if used <= limit {
        return Vec::new();
    }
    open.sort_by_key(|(_, usage)| (usage.is_spared(), Reverse(usage.bytes)));
    let spared = open.iter().filter(|(_, usage)| usage.is_spared());
    let mut spared_bytes: usize = spared.map(|(_, usage)| usage.bytes).sum();
    let must_close = |(_, usage): &(T, Usage)| {
        let is_needed =
            used > limit - limit / MARGIN_PART && (!usage.is_spared() || spared_bytes > limit / 2);
        used = used.saturating_sub(usage.bytes);
        spared_bytes -= if usage.is_spared() { usage.bytes } else { 0 };
        is_needed
    };
    open.into_iter().take_while(must_close).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1024;

    fn client(kib: usize) -> Usage {
        Usage {
            bytes: kib * KIB,
            holds_locks: false,
            is_closing: false,
        }
    }

    fn holder(kib: usize) -> Usage {
        Usage {
            holds_locks: true,
            ..client(kib)
        }
    }

    /// The positions of those that are closed, under a budget of 1,600 KiB.
    fn closed(clients: &[Usage], shared_kib: usize) -> Vec<usize> {
        let used = clients.iter().map(|usage| usage.bytes).sum::<usize>() + shared_kib * KIB;
        let chosen = to_close(clients.iter().copied().enumerate(), used, 1600 * KIB);
        chosen.into_iter().map(|(position, _)| position).collect()
    }

    #[test]
    fn the_largest_go_until_there_is_room() {
        let clients = [client(300), client(700), client(0), client(600)];
        assert!(closed(&clients, 0).is_empty());
        assert_eq!(closed(&clients, 1), [1]);
        assert_eq!(closed(&clients, 700), [1, 3]);
        assert_eq!(closed(&clients, 9000), [1, 3, 0]);
    }

    #[test]
    fn nobody_goes_for_memory_that_is_about_to_be_freed() {
        let closing = Usage {
            is_closing: true,
            ..client(900)
        };
        assert!(closed(&[closing, client(1000)], 0).is_empty());
    }

    #[test]
    fn behaving_holders_are_spared_up_to_half_of_the_budget() {
        assert_eq!(closed(&[holder(700), client(10)], 9000), [1]);
        assert_eq!(closed(&[holder(1100), client(600)], 0), [0]);
        assert_eq!(
            closed(&[holder(500), holder(600), client(10)], 9000),
            [2, 1]
        );
    }
}
