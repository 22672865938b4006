//! LOCKSCAN: walks the keys of each master in turn, and lists those that are held locks.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::future::join_all;

use super::inspect::inspect;
use super::request::{MAX_NAME_BYTES, ScanRequest};
use crate::lock::group::Group;
use crate::lock::load::Claim;
use crate::lock::master_set::MasterSet;
use crate::lock::names::NoQuorum;
use crate::lock::quorum::MasterId;
use crate::lock::wire::{Answer, Operation, Page, glob_escaped};

/// Bounds the work of one call, on masters that hold many other keys.
const MAX_PAGES_PER_CALL: usize = 64;

/// Where a scan stands. It packs into one number, and 0 is both the start and the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Cursor {
    /// Counted over all groups.
    master: usize,
    /// That master's own SCAN cursor.
    position: u64,
    /// Whether an earlier master of this group could not be read to its end.
    has_skipped: bool,
}

impl Cursor {
    fn unpack(number: u64, masters: usize) -> Self {
        let (rest, masters) = (number / 2, masters as u64);
        Self {
            master: (rest % masters) as usize,
            position: rest / masters,
            has_skipped: number % 2 == 1,
        }
    }

    fn pack(self, masters: usize) -> Option<u64> {
        let rest = self
            .position
            .checked_mul(masters as u64)?
            .checked_add(self.master as u64)?;
        let number = rest.checked_mul(2)? + u64::from(self.has_skipped);
        i64::try_from(number).is_ok().then_some(number)
    }
}

/// Returns the next cursor, and names.
pub async fn scan(
    set: &MasterSet,
    scan: &ScanRequest,
    claim: Claim,
) -> Result<(u64, Vec<Vec<u8>>), NoQuorum> {
    let masters: Vec<(&Rc<Group>, usize)> = (set.groups.iter())
        .flat_map(|group| (0..group.masters.len()).map(move |index| (group, index)))
        .collect();
    let prefix = set.plan.borrow().prefix.clone().into_bytes();
    let pattern = [&glob_escaped(&prefix)[..], &scan.pattern].concat();
    let mut cursor = Cursor::unpack(scan.cursor, masters.len());
    let start = (cursor.master, cursor.position);
    let mut names = BTreeSet::new();
    for _ in 0..MAX_PAGES_PER_CALL {
        let (group, index) = masters[cursor.master];
        cursor.has_skipped &= index > 0;
        let began_group = start <= (cursor.master - index, 0);
        let list = Operation::list(cursor.position, &pattern, scan.page_size);
        let page = group
            .in_turn(claim, async || {
                read_page(group, MasterId(index), list).await
            })
            .await?;
        let found = page
            .iter()
            .flat_map(|page| &page.keys)
            .filter_map(|key| key.strip_prefix(&prefix[..]))
            .filter(|name| !names.contains(*name));
        let checks = found.map(async |name| {
            let (key, home) = set.locate(name);
            let is_lock = !key.is_reserved() && (1..=MAX_NAME_BYTES).contains(&name.len());
            if !is_lock || !Rc::ptr_eq(home, group) {
                return Ok(None);
            }
            // Earlier calls are taken to have listed the locks that earlier masters have now.
            let is_new = began_group || cursor.has_skipped;
            let holding = inspect(group, &key, claim).await?;
            let is_due = holding
                .is_some_and(|held| is_new || held.masters.first() >= Some(&MasterId(index)));
            Ok(is_due.then(|| name.to_vec()))
        });
        for name in join_all(checks).await {
            names.extend(name?);
        }
        cursor.has_skipped |= page.is_none();
        cursor.position = page.map_or(0, |page| page.cursor);
        if cursor.position == 0 {
            cursor.master += 1;
        }
        if cursor.master == masters.len() || names.len() >= scan.page_size {
            break;
        }
    }
    let names = names.into_iter().collect();
    if cursor.master == masters.len() {
        return Ok((0, names));
    }
    let too_large = || NoQuorum("a master's SCAN cursor is too large to pass on".to_owned());
    Ok((cursor.pack(masters.len()).ok_or_else(too_large)?, names))
}

/// `None` from a master that cannot be read. The others have its locks, while they are a quorum.
async fn read_page(
    group: &Group,
    master: MasterId,
    list: Operation,
) -> Result<Option<Rc<Page>>, NoQuorum> {
    let timeout = group.context.rules.get().timeout;
    group.await_quorum(timeout).await?;
    let answer = group.answer_of_one(master, list).await;
    match answer {
        Answer::Page(page) => Ok(Some(page)),
        // Having passed over a voter, the scan could not promise to list every lock.
        _ if group.master(master).standing().is_worth_asking() => {
            let mut answers = vec![Answer::Done; group.masters.len()];
            answers[master.0] = answer;
            Err(group.no_quorum(&answers))
        }
        _ => group.await_quorum(timeout).await.map(|_| None),
    }
}
