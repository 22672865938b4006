//! Hooks for the simulator. In any other build they do nothing, and cost nothing.

/// A rule that the simulator takes out, to prove that it would notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    CleanUp,
    ReleaseAgainAfterBreak,
    VoteDeadline,
    ReserveAfterLowFence,
    MastersTime,
    CheckBeforeConfirm,
    ReleaseAgainIfHealed,
    ReleaseAgainIfAhead,
    EndRefusedLease,
    OnlyVotersExtend,
    SecondReading,
    LongestWait,
    KeepTickets,
    WaitForLateVotes,
    DropOldHolds,
    QuorumOfSources,
    UnconfirmedCopies,
    AbsoluteExpiries,
    ReadSourcesAgain,
    CopyMarks,
    DurableSettings,
    OneMasterAtATime,
    NoThirdList,
    ListWait,
    SettleMarks,
    Demotion,
    HealBareGrants,
    HealAgain,
    AskAgain,
    ExtendAgain,
    OwnHoldForRepeat,
    TenureByQuorum,
    PassTheLine,
    OneArrival,
    StandAside,
    CleanUpSparesNewer,
    AgreedVersion,
    ConfirmOwnHold,
    DriftAllowance,
}

/// A rare path, which the simulator must reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Branch {
    SplitVote,
    GrantedAfterReserving,
    LateVote,
    Healed,
    HealWithdrawn,
    HealBlocked,
    ReleasedWhileHealed,
    ReleasedAheadOfClock,
    RefusedLeaseEnded,
    RenewalLost,
    ScriptForgotten,
    MarkerGone,
    MasterSilent,
    WaiterWokenByTicket,
    TicketLengthened,
    Rejoined,
    SeveralCopied,
    DiskTrusted,
    ListSettled,
    HoldDemoted,
    BareGrantChecked,
    AskedAgain,
    FenceInherited,
    SeatChanged,
    PassedTheLine,
    StoodAside,
    WatcherTold,
    AdoptedConflict,
    AdoptedUnclear,
    VersionAgreed,
    Throttled,
    AnsweredByHead,
}

impl Branch {
    pub const COUNT: usize = Self::AnsweredByHead as usize + 1;
}

#[cfg(not(feature = "simulation"))]
mod hooks {
    impl super::Rule {
        #[inline]
        pub fn applies(self) -> bool {
            true
        }
    }

    impl super::Branch {
        #[inline]
        pub fn reach(self) {}
    }

    #[inline]
    pub fn narrowed(window: usize) -> usize {
        window
    }
}

pub(super) use hooks::narrowed;
#[cfg(feature = "simulation")]
pub use hooks::{leave_out, narrow_to, take_counts};

#[cfg(feature = "simulation")]
mod hooks {
    use std::cell::{Cell, RefCell};
    use std::collections::BTreeMap;

    use super::{Branch, Rule};

    thread_local! {
        static LEFT_OUT: Cell<Option<Rule>> = Cell::default();
        static WINDOW: Cell<Option<usize>> = Cell::default();
        static COUNTS: RefCell<BTreeMap<Branch, u64>> = RefCell::default();
    }

    impl Rule {
        pub fn applies(self) -> bool {
            LEFT_OUT.get() != Some(self)
        }
    }

    impl Branch {
        pub fn reach(self) {
            COUNTS.with_borrow_mut(|counts| *counts.entry(self).or_default() += 1);
        }
    }

    pub fn leave_out(rule: Option<Rule>) {
        LEFT_OUT.set(rule);
    }

    /// Lets a handful of clients overload a worker.
    pub fn narrow_to(window: Option<usize>) {
        WINDOW.set(window);
    }

    pub fn narrowed(window: usize) -> usize {
        WINDOW.get().unwrap_or(window)
    }

    pub fn take_counts() -> BTreeMap<Branch, u64> {
        COUNTS.take()
    }
}
