//! Each rule of the protocol, and how to take it out. Random seeds must then break a promise.

use redlock_proxy::lock::simulation::Rule;

use crate::history::Broken::{self, *};
use Change::{Lua, Rust};

pub struct Mutation {
    pub name: &'static str,
    pub change: Change,
    /// Any of these counts as catching it.
    pub breaks: &'static [Broken],
}

#[derive(Clone, Copy)]
pub enum Change {
    Rust(Rule),
    /// Text in a script, and what takes its place.
    Lua(&'static str, &'static str),
}

const fn without(name: &'static str, change: Change, breaks: &'static [Broken]) -> Mutation {
    Mutation {
        name,
        change,
        breaks,
    }
}

const OVERLAP: &[Broken] = &[TwoHolders, ExtendSpansGrant];

/// In the order of the table in `docs/safety.md`.
pub const MUTATIONS: &[Mutation] = &[
    without(
        "own-token",
        Lua("value and find(value, head, 1, true) == 1", "value"),
        OVERLAP,
    ),
    without("clean-up", Rust(Rule::CleanUp), &[AttemptLeft]),
    without(
        "release-resent",
        Rust(Rule::ReleaseAgainAfterBreak),
        &[AttemptLeft, ReleasedLockLeft],
    ),
    without(
        "release-raises-mark",
        Lua("if fence > mark_of(bucket) then", "if false then"),
        &[AttemptLeft, ReleasedLockLeft],
    ),
    without(
        "release-again-if-ahead",
        Rust(Rule::ReleaseAgainIfAhead),
        &[ReleasedLockLeft],
    ),
    without("vote-deadline", Rust(Rule::VoteDeadline), &[LateVote]),
    without(
        "mark",
        Lua("(not mark or mark < fence)", "true"),
        &[FallingFence, ExtendSpansGrant],
    ),
    without(
        "reservation",
        Rust(Rule::ReserveAfterLowFence),
        &[NoProgress],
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
    ),
    without("masters-time", Rust(Rule::MastersTime), &[FenceAhead]),
    without(
        "lowest-mark",
        Lua("if known_founders == '' and", "if false and"),
        &[FallingFence],
    ),
    without(
        "vouching",
        Rust(Rule::CheckBeforeConfirm),
        &[ExtendSpansGrant],
    ),
    without(
        "own-reservation",
        Lua(
            "if string.sub(reserved, 41, 65) ~= '?' .. revision then",
            "if reserved ~= '' and string.sub(reserved, 41, 65) ~= '?' .. revision then",
        ),
        &[ExtendSpansGrant, ReleasedLockLeft],
    ),
    without(
        "release-again-if-healed",
        Rust(Rule::ReleaseAgainIfHealed),
        &[ReleasedLockLeft],
    ),
    without(
        "end-refused-lease",
        Rust(Rule::EndRefusedLease),
        &[RefusedExtendLeft],
    ),
    without("rule-out", Rust(Rule::RuleOutBeforeEnding), OVERLAP),
    without(
        "guard-wait",
        Lua("now >= since + wait and", "true and"),
        OVERLAP,
    ),
    without(
        "marker-in-scripts",
        Lua(
            "local votes = state and (voter == '' or state[1])",
            "local votes = state and voter ~= '-'",
        ),
        OVERLAP,
    ),
    without(
        "no-extension-while-waiting",
        Lua(
            "if votes or name ==",
            "if votes or name == 'extend' or name ==",
        ),
        OVERLAP,
    ),
    without("second-reading", Rust(Rule::SecondReading), OVERLAP),
    without("longest-wait", Rust(Rule::LongestWait), OVERLAP),
];
