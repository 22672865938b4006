//! Each rule of the protocol, and how to take it out. Random seeds must then break a promise.

use redlock_proxy::lock::simulation::Rule;

use crate::history::Broken;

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

pub const MUTATIONS: &[Mutation] = &[];
