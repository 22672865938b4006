//! Each rule of the protocol, and how to take it out. Random seeds must then break a promise.

use redlock_proxy::lock::simulation::Rule;

use crate::history::Broken::{self, *};
use crate::scenario::{FIRST_ADOPTED_SEED, Scenario};
use Change::{Both, Lua, Rust};

pub struct Mutation {
    pub name: &'static str,
    pub change: Change,
    /// Any of these counts as catching it.
    pub breaks: &'static [Broken],
    /// Where the test starts its search. It is a seed that an earlier search found, to save time.
    pub first_seed: u64,
    /// Scenarios that fail this have no use for the rule, so a search passes over them.
    pub is_needed_in: fn(&Scenario) -> bool,
}

impl Mutation {
    const fn in_losses(self) -> Self {
        let is_needed_in = Scenario::loses_data;
        Self {
            is_needed_in,
            ..self
        }
    }

    const fn in_changes(self) -> Self {
        let is_needed_in = Scenario::changes_list;
        Self {
            is_needed_in,
            ..self
        }
    }
}

#[derive(Clone, Copy)]
pub enum Change {
    Rust(Rule),
    /// Text in a script, and what takes its place.
    Lua(&'static str, &'static str),
    Both(Rule, &'static str, &'static str),
}

const fn without(
    name: &'static str,
    change: Change,
    breaks: &'static [Broken],
    first_seed: u64,
) -> Mutation {
    Mutation {
        name,
        change,
        breaks,
        first_seed,
        is_needed_in: |_| true,
    }
}

const GUARD: &[Broken] = &[TwoHolders, EarlyVote, LeaseUnprotected, ValidKeyDeleted];
const REVIVAL: &[Broken] = &[ExtendSpansGrant, OldLeaseHasQuorum];
const MARKS: &[Broken] = &[FallingFence, MarkLost];
const CUT_SHORT: &[Broken] = &[TwoHolders, ValidKeyDeleted];
const UNPROTECTED: &[Broken] = &[TwoHolders, LeaseUnprotected];
const OVERLAP: &[Broken] = &[TwoHolders, ExtendSpansGrant];

/// In the order of the table in `docs/lock-internals.md`.
pub const MUTATIONS: &[Mutation] = &[
    without(
        "own-token",
        Lua("value and find(value, head, 1, true) == 1", "value"),
        OVERLAP,
        1,
    ),
    without("clean-up", Rust(Rule::CleanUp), &[AttemptLeft], 1),
    without(
        "release-resent",
        Rust(Rule::ReleaseAgainAfterBreak),
        &[AttemptLeft, ReleasedLockLeft],
        23,
    ),
    without(
        "release-raises-mark",
        Lua("if fence > mark_of(bucket) then", "if false then"),
        &[AttemptLeft, ReleasedLockLeft],
        6,
    ),
    without(
        "release-again-if-ahead",
        Rust(Rule::ReleaseAgainIfAhead),
        &[ReleasedLockLeft],
        112,
    ),
    without("vote-deadline", Rust(Rule::VoteDeadline), &[LateVote], 204),
    without(
        "mark",
        Lua("(not mark or mark < fence)", "true"),
        &[FallingFence, ExtendSpansGrant],
        0,
    ),
    without(
        "reservation",
        Rust(Rule::ReserveAfterLowFence),
        &[NoProgress],
        70,
    ),
    without(
        "kept-mark",
        Lua("purpose == 'new' and fence <=", "false and fence <="),
        &[
            FallingFence,
            ExtendSpansGrant,
            AttemptLeft,
            ReleasedLockLeft,
        ],
        449,
    ),
    without("masters-time", Rust(Rule::MastersTime), &[FenceAhead], 2),
    without(
        "vouching",
        Rust(Rule::CheckBeforeConfirm),
        &[ExtendSpansGrant],
        4902,
    ),
    without(
        "own-reservation",
        Lua(
            "if string.sub(reserved, 41, 65) ~= '?' .. revision then",
            "if reserved ~= '' and string.sub(reserved, 41, 65) ~= '?' .. revision then",
        ),
        &[ExtendSpansGrant, ReleasedLockLeft],
        196,
    ),
    without(
        "release-again-if-healed",
        Rust(Rule::ReleaseAgainIfHealed),
        &[ReleasedLockLeft],
        8178,
    ),
    without(
        "end-refused-lease",
        Rust(Rule::EndRefusedLease),
        &[RefusedExtendLeft],
        353,
    ),
    without(
        "rule-out",
        Lua(
            "  if is_held(value, token) or is_copy(value) then",
            "  if true then return DONE elseif false then",
        ),
        &[ValidKeyDeleted],
        1193,
    )
    .in_losses(),
    without(
        "guard-wait",
        Lua("now >= since + wait and", "true and"),
        GUARD,
        0,
    )
    .in_losses(),
    without(
        "marker-in-scripts",
        Lua(
            "local votes = state and (voter == '' or state[1])",
            "local votes = state and voter ~= '-'",
        ),
        GUARD,
        8,
    )
    .in_losses(),
    without(
        "no-extension-while-waiting",
        Both(
            Rule::OnlyVotersExtend,
            "if votes or name ==",
            "if votes or name == 'extend' or name ==",
        ),
        GUARD,
        37,
    )
    .in_losses(),
    without("second-reading", Rust(Rule::SecondReading), GUARD, 3225).in_losses(),
    without("longest-wait", Rust(Rule::LongestWait), GUARD, 10875).in_losses(),
    without(
        "lowest-mark",
        Lua("if known_founders == '' and", "if false and"),
        MARKS,
        63,
    )
    .in_losses(),
    without("keep-tickets", Rust(Rule::KeepTickets), &[NoProgress], 87),
    without(
        "claim",
        Lua("if claimant ~= repairer and", "if false and"),
        GUARD,
        2661,
    )
    .in_losses(),
    without(
        "not-yet-voting",
        Lua("voter == '' and history == 'voter'", "false"),
        GUARD,
        8,
    )
    .in_losses(),
    without("late-votes", Rust(Rule::WaitForLateVotes), GUARD, 1149).in_losses(),
    without(
        "drop-old-holds",
        Rust(Rule::DropOldHolds),
        &[ExtendSpansGrant, OldLeaseHasQuorum, ReleasedLockLeft],
        33,
    )
    .in_losses(),
    without(
        "quorum-of-sources",
        Rust(Rule::QuorumOfSources),
        GUARD,
        1328,
    )
    .in_losses(),
    without(
        "voting-sources",
        Lua("voter ~= '' and not votes", "false"),
        GUARD,
        2666,
    )
    .in_losses(),
    without(
        "unconfirmed-copies",
        Rust(Rule::UnconfirmedCopies),
        REVIVAL,
        1298,
    )
    .in_losses(),
    without(
        "absolute-expiries",
        Rust(Rule::AbsoluteExpiries),
        &[CopyTooLong],
        2664,
    )
    .in_losses(),
    without(
        "read-again",
        Rust(Rule::ReadSourcesAgain),
        &[ReleasedLockLeft],
        3207,
    )
    .in_losses(),
    without("copy-marks", Rust(Rule::CopyMarks), MARKS, 107).in_losses(),
    without(
        "bare-grants",
        Rust(Rule::HealBareGrants),
        &[LeftOnBareQuorum],
        33,
    )
    .in_losses(),
    without(
        "heal-again",
        Rust(Rule::HealAgain),
        &[LeftOnBareQuorum],
        472,
    ),
    without("ask-again", Rust(Rule::AskAgain), &[LeftOnBareQuorum], 325),
    without(
        "extend-again",
        Rust(Rule::ExtendAgain),
        &[LeftOnBareQuorum],
        1648,
    ),
    without("durable-settings", Rust(Rule::DurableSettings), GUARD, 2283).in_losses(),
    without("one-at-a-time", Rust(Rule::OneMasterAtATime), GUARD, 795).in_changes(),
    without(
        "no-third-list",
        Both(Rule::NoThirdList, "(is_listed or not has_stranger)", "true"),
        GUARD,
        868,
    )
    .in_changes(),
    without("list-wait", Rust(Rule::ListWait), GUARD, 3081).in_changes(),
    without("settle-marks", Rust(Rule::SettleMarks), MARKS, 1227).in_changes(),
    without("demotion", Rust(Rule::Demotion), REVIVAL, 2581).in_changes(),
    without(
        "repeat-adopts",
        Rust(Rule::OwnHoldForRepeat),
        CUT_SHORT,
        1_000_000_006,
    ),
    without(
        "repeat-replaces",
        Lua(
            "  local failure = several.put(holds, value, ttl)",
            "local old = hold.id and several.with_id(holds, hold.id) \
             local failure = several.put(holds, value, ttl) \
             if old and old[1] then several.remove(holds, several.with_id(holds, hold.id)) \
             several.put(holds, value, ttl) end",
        ),
        CUT_SHORT,
        1_000_000_002,
    ),
    without(
        "ended-id",
        Lua("'redlock-proxy:v2:ended:' .. hold.id", "'' .. hold.id"),
        &[EndedIdForgotten],
        1_000_000_006,
    ),
    without(
        "pass-the-line",
        Lua("is_queued and not own[1]", "is_queued"),
        &[NoProgress],
        1_000_000_001,
    ),
    without(
        "pass-the-queue",
        Rust(Rule::PassTheLine),
        &[NoProgress],
        1_000_000_035,
    ),
    without(
        "tenure",
        Lua(
            "outer.is_confirmed and outer.tenure",
            "string.format('%016.0f', tonumber(sub(outer.value, 3, 16), 16))",
        ),
        &[NestedFenceDiffers],
        1_000_000_006,
    ),
    without(
        "tenure-by-quorum",
        Rust(Rule::TenureByQuorum),
        &[FallingFence],
        1_000_000_294,
    ),
    without(
        "seats",
        Lua(
            "  if own_seats or rival then",
            "  if hold.seat and not own[1] and permits > 0 and holds.count >= permits then",
        ),
        &[TooManyPermits],
        1_000_001_422,
    ),
    without(
        "one-arrival",
        Rust(Rule::OneArrival),
        &[NoProgress],
        1_000_000_000,
    ),
    without(
        "stand-aside",
        Rust(Rule::StandAside),
        &[NoProgress],
        1_000_000_058,
    ),
    without(
        "tell-watchers",
        Lua("'redlock-proxy:v1:wake:watchers'", "''"),
        &[WatcherNotTold],
        1_000_000_003,
    ),
    without(
        "release-spares-newer",
        Lua("version and version > sub(head, 42)", "false"),
        UNPROTECTED,
        FIRST_ADOPTED_SEED + 1,
    ),
    without(
        "clean-up-spares-newer",
        Rust(Rule::CleanUpSparesNewer),
        UNPROTECTED,
        FIRST_ADOPTED_SEED + 450,
    ),
    without(
        "shortening-spares-newer",
        Lua("shortens_up_to and old <= shortens_up_to", "shortens_up_to"),
        UNPROTECTED,
        FIRST_ADOPTED_SEED + 15,
    ),
    without(
        "agreed-version",
        Rust(Rule::AgreedVersion),
        UNPROTECTED,
        FIRST_ADOPTED_SEED + 53,
    ),
    without(
        "confirm-own-hold",
        Rust(Rule::ConfirmOwnHold),
        UNPROTECTED,
        FIRST_ADOPTED_SEED + 272,
    ),
    without(
        "drift-allowance",
        Rust(Rule::DriftAllowance),
        UNPROTECTED,
        FIRST_ADOPTED_SEED + 2,
    ),
];
