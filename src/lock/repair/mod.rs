//! The task that brings masters back, and finishes changes of the list. `docs/maintenance.md` has
//! the protocol.
//!
//! Every worker of every proxy runs it. A claim on a master lets one of them do each repair, on
//! connections of its own, so that locks do not queue behind it.

mod disk;
mod link;
mod rejoin;
mod settle;

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;

use super::group::Group;
use super::membership::{Repair, repairs_due};
pub use disk::DURABLE_SETTINGS;
use link::{Records, Stop};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// `is_due` is told whenever [`due_repairs`] finds any.
pub async fn repair(group: Rc<Group>, is_due: Rc<Notify>) {
    let (context, host) = (&group.context, &group.context.host);
    let mut pause = Duration::ZERO;
    while !context.retired.is_raised() {
        is_due.notified().await;
        let mut due = due_repairs(&group);
        if due.is_empty() {
            continue;
        }
        // At random, so that one which keeps failing does not hold up the others.
        let repair = due.swap_remove(usize::from(host.random_bytes()[0]) % due.len());
        let timeout = context.rules.get().timeout;
        pause = match carry_out(&group, &repair).await {
            Ok(()) => Duration::ZERO,
            Err(Stop::Changed) => host.random_part(timeout),
            Err(Stop::Failed(cause)) => {
                tracing::warn!("{}: {cause}", failure_of(&group, &repair));
                (pause * 2).clamp(timeout.min(LONGEST_PAUSE), LONGEST_PAUSE)
            }
        };
        host.sleep(pause).await;
    }
}

pub fn due_repairs(group: &Group) -> Vec<Repair> {
    let masters = group.masters.iter();
    let masters: Vec<_> = masters
        .map(|master| (master.standing().clone(), master.contact()))
        .collect();
    let context = &group.context;
    repairs_due(&context.rules.get(), &masters, context.host.now())
}

async fn carry_out(group: &Group, repair: &Repair) -> Result<(), Stop> {
    match repair {
        Repair::Rejoin(master) => Box::pin(rejoin::rejoin(group, *master)).await,
        Repair::TrustDisk(master) => Box::pin(disk::trust(group, *master)).await,
        Repair::Settle(list) => Box::pin(settle::settle(group, list)).await,
    }
}

fn failure_of(group: &Group, repair: &Repair) -> String {
    let title = |master| group.master(master).backend().title();
    match repair {
        Repair::Rejoin(master) => format!("{} could not rejoin", title(*master)),
        Repair::TrustDisk(master) => format!("{} is not trusted as durable", title(*master)),
        Repair::Settle(list) => format!("the change from the masters {list} could not be finished"),
    }
}

/// A master whose mark is absurd is about to lose its vote, and must not pass that on.
fn highest_mark(group: &Group, records: &[Records]) -> Result<u64, Stop> {
    let highest = records.iter().map(|it| it.top_mark).max();
    let is_sane = |mark: &u64| group.context.pool.fences.is_sane(*mark);
    highest.filter(is_sane).ok_or(Stop::Changed)
}
