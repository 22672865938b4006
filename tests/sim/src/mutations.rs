//! Each rule of the protocol, and how to take it out. Random seeds must then break a promise.

use redlock_proxy::lock::simulation::Rule;

use crate::history::Broken::{self, *};
use Change::{Both, Lua, Rust};

pub struct Mutation {
    pub name: &'static str,
    pub change: Change,
    /// Any of these counts as catching it.
    pub breaks: &'static [Broken],
    /// Where the test starts its search. It is a seed that an earlier search found, to save time.
    pub first_seed: u64,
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
    }
}

const GUARD: &[Broken] = &[TwoHolders, EarlyVote];
const OVERLAP: &[Broken] = &[TwoHolders, ExtendSpansGrant];

/// In the order of the table in `docs/lock-internals.md`.
pub const MUTATIONS: &[Mutation] = &[
    without(
        "own-token",
        Lua("value and find(value, head, 1, true) == 1", "value"),
        OVERLAP,
        0,
    ),
    without("clean-up", Rust(Rule::CleanUp), &[AttemptLeft], 0),
    without(
        "release-resent",
        Rust(Rule::ReleaseAgainAfterBreak),
        &[AttemptLeft, ReleasedLockLeft],
        28,
    ),
    without(
        "release-raises-mark",
        Lua("if fence > mark_of(bucket) then", "if false then"),
        &[AttemptLeft, ReleasedLockLeft],
        0,
    ),
    without(
        "release-again-if-ahead",
        Rust(Rule::ReleaseAgainIfAhead),
        &[ReleasedLockLeft],
        54,
    ),
    without("vote-deadline", Rust(Rule::VoteDeadline), &[LateVote], 341),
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
        55,
    ),
    without(
        "kept-mark",
        Lua("purpose == 'new' and", "false and"),
        &[
            FallingFence,
            ExtendSpansGrant,
            AttemptLeft,
            ReleasedLockLeft,
        ],
        285,
    ),
    without("masters-time", Rust(Rule::MastersTime), &[FenceAhead], 0),
    without(
        "vouching",
        Rust(Rule::CheckBeforeConfirm),
        &[ExtendSpansGrant],
        2195,
    ),
    without(
        "own-reservation",
        Lua(
            "if string.sub(reserved, 41, 65) ~= '?' .. revision then",
            "if reserved ~= '' and string.sub(reserved, 41, 65) ~= '?' .. revision then",
        ),
        &[ExtendSpansGrant, ReleasedLockLeft],
        0,
    ),
    without(
        "release-again-if-healed",
        Rust(Rule::ReleaseAgainIfHealed),
        &[ReleasedLockLeft],
        1280,
    ),
    without(
        "end-refused-lease",
        Rust(Rule::EndRefusedLease),
        &[RefusedExtendLeft],
        515,
    ),
    without(
        "guard-wait",
        Lua("now >= since + wait and", "true and"),
        GUARD,
        44,
    ),
    without(
        "marker-in-scripts",
        Lua(
            "local votes = state and (voter == '' or state[1])",
            "local votes = state and voter ~= '-'",
        ),
        GUARD,
        55,
    ),
    without(
        "no-extension-while-waiting",
        Both(
            Rule::OnlyVotersExtend,
            "if votes or name ==",
            "if votes or name == 'extend' or name ==",
        ),
        GUARD,
        345,
    ),
    without("second-reading", Rust(Rule::SecondReading), GUARD, 8700),
    without("longest-wait", Rust(Rule::LongestWait), GUARD, 9577),
    without("keep-tickets", Rust(Rule::KeepTickets), &[NoProgress], 0),
];
