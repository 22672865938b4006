//! Works out from a lock's events who held it, and how each hold ended. Pure.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::event::{Event, Kind};

/// Masters keep a hold a little longer than its holder may use it, and clocks differ.
const BREAK_SLACK_MS: u64 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Held,
    Released,
    Expired,
    Broken,
    Lost,
}

impl Ending {
    pub fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Released => "released",
            Self::Expired => "expired",
            Self::Broken => "broken",
            Self::Lost => "lost",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    pub hold: u64,
    pub owner: Vec<u8>,
    pub user: Vec<u8>,
    pub proxy: Vec<u8>,
    pub client: u64,
    pub fence: u64,
    pub granted_at_ms: u64,
    pub waited_ms: u64,
    pub no_quorum_ms: u64,
    pub held_ms: u64,
    pub ending: Ending,
    /// A user's name, and its client's.
    pub broken_by: Vec<u8>,
    pub stale_writes: u64,
}

/// Newest first. Each event comes with its proxy's name; they may be in any order, or repeated.
pub fn grants<'a>(events: &[(Event<'a>, &'a [u8])], now_ms: u64) -> Vec<Grant> {
    let (mut of_hold, mut id_ends) = (HashMap::<u64, Vec<&Event>>::new(), HashMap::new());
    for (event, _) in events {
        of_hold.entry(event.hold).or_default().push(event);
        if event.kind == Kind::Released && event.id_tag != 0 {
            id_ends
                .entry(event.id_tag)
                .or_insert_with(Vec::new)
                .push(event);
        }
    }
    let grant = |(granted, proxy): &(Event, &[u8])| {
        let mut own = of_hold.remove(&granted.hold)?;
        // An id may be used again once its UNLOCK has been forgotten.
        let of_id = id_ends.get(&granted.id_tag).into_iter().flatten();
        own.extend(of_id.filter(|release| release.unix_ms >= granted.unix_ms));
        Some(conclude(granted, proxy, &own, now_ms))
    };
    let granted = events
        .iter()
        .filter(|(event, _)| event.kind == Kind::Granted);
    let mut grants = Vec::from_iter(granted.filter_map(grant));
    grants.sort_by_key(|grant| Reverse((grant.granted_at_ms, grant.fence)));
    // Nested grants share a fence, and the outermost comes last.
    let by_fence: HashMap<u64, usize> = grants.iter().map(|it| it.fence).zip(0..).collect();
    for (stale, _) in events.iter().filter(|(event, _)| event.kind == Kind::Stale) {
        by_fence
            .get(&stale.fence)
            .inspect(|at| grants[**at].stale_writes += 1);
    }
    grants
}

fn conclude(granted: &Event, proxy: &[u8], own: &[&Event], now_ms: u64) -> Grant {
    let leases = own
        .iter()
        .filter(|it| matches!(it.kind, Kind::Granted | Kind::Extended));
    // Not the longest, since an adopted key's ttl can be shortened.
    let latest = leases.max_by_key(|it| (it.unix_ms, it.kind == Kind::Extended));
    let lease_end = latest.map_or(0, |it| it.unix_ms.saturating_add(it.lease_ms));
    let extended_at = latest.map(|it| it.unix_ms);
    let ends_it = |event: &&&Event| match event.kind {
        Kind::Released if event.hold == granted.hold => true,
        Kind::Released | Kind::Broken => event.unix_ms <= lease_end.saturating_add(BREAK_SLACK_MS),
        _ => false,
    };
    let end = own.iter().filter(ends_it).min_by_key(|event| event.unix_ms);
    // Another connection may have taken the renewal over.
    let loss = own
        .iter()
        .find(|it| it.kind == Kind::Lost && Some(it.unix_ms) >= extended_at);
    let (ending, ended_at_ms) = match (end, loss) {
        (Some(end), _) if end.kind == Kind::Broken => (Ending::Broken, end.unix_ms),
        (Some(end), _) => (Ending::Released, end.unix_ms),
        (None, Some(loss)) => (Ending::Lost, loss.unix_ms.min(lease_end)),
        (None, None) if lease_end <= now_ms => (Ending::Expired, lease_end),
        (None, None) => (Ending::Held, now_ms),
    };
    let breaker = end.filter(|_| ending == Ending::Broken);
    Grant {
        hold: granted.hold,
        owner: granted.owner.to_vec(),
        user: granted.user.to_vec(),
        proxy: proxy.to_vec(),
        client: granted.client,
        fence: granted.fence,
        granted_at_ms: granted.unix_ms,
        waited_ms: granted.waited_ms,
        no_quorum_ms: granted.no_quorum_ms,
        held_ms: ended_at_ms.saturating_sub(granted.unix_ms),
        ending,
        broken_by: breaker.map_or(Vec::new(), |it| [it.user, it.owner].join(&b' ')),
        stale_writes: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::*;

    /// Of a hold that is granted at 0, with events at these times. Every lease is of 1000 ms.
    fn outcome(later: &[(Kind, u64)], now_ms: u64) -> (&'static str, u64) {
        let event = |(kind, unix_ms): &(Kind, u64)| Event {
            kind: *kind,
            unix_ms: *unix_ms,
            hold: 7,
            lease_ms: 1000,
            ..Event::default()
        };
        let all = later.iter().chain(&[(Granted, 0); 2]);
        let grants = grants(
            &Vec::from_iter(all.map(|it| (event(it), &b"p"[..]))),
            now_ms,
        );
        assert_eq!(grants.len(), 1);
        (grants[0].ending.name(), grants[0].held_ms)
    }

    #[test]
    fn a_hold_ends_by_the_first_thing_that_truly_ends_it() {
        assert_eq!(outcome(&[], 400), ("held", 400));
        assert_eq!(outcome(&[(Extended, 600)], 9000), ("expired", 1600));
        assert_eq!(
            outcome(&[(Released, 900), (Released, 300)], 9000),
            ("released", 300)
        );
        assert_eq!(
            outcome(&[(Lost, 500), (Broken, 501)], 9000),
            ("broken", 501)
        );
        assert_eq!(outcome(&[(Broken, 5000)], 9000), ("expired", 1000));
        assert_eq!(outcome(&[(Lost, 900)], 9000), ("lost", 900));
        assert_eq!(
            outcome(&[(Lost, 900), (Extended, 950)], 1200),
            ("held", 1200)
        );
    }
}
