//! How the rows of the table are written.

use super::keys::{Keys, Writes};
use super::{Route, Spec};

/// A command without keys.
pub(super) const fn bare(name: &'static str, arity: i16, route: Route) -> Spec {
    keys(name, arity, Keys::None, route).reads()
}

/// A command whose first argument is its only key.
pub(super) const fn key(name: &'static str, arity: i16) -> Spec {
    keys(name, arity, Keys::One(1), Route::Keyed)
}

pub(super) const fn keys(name: &'static str, arity: i16, keys: Keys, route: Route) -> Spec {
    Spec {
        name,
        arity,
        keys,
        writes: Writes::EveryKey,
        route,
        guarded: false,
        survives_lua: false,
        may_garble: false,
    }
}

impl Spec {
    /// It changes no key that it names.
    pub(super) const fn reads(self) -> Self {
        self.writes(Writes::NoKey)
    }

    pub(super) const fn writes(mut self, writes: Writes) -> Self {
        self.writes = writes;
        self
    }

    pub(super) const fn guarded(mut self) -> Self {
        self.guarded = true;
        self
    }

    pub(super) const fn garbling(mut self) -> Self {
        self.may_garble = true;
        self
    }

    pub(super) const fn lua(mut self) -> Self {
        self.survives_lua = true;
        self
    }
}
