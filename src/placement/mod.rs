//! Which shard a key belongs on, and which group a lock belongs in. Pure.

/// A pool's `hash`, `distribution` and `hash_tag`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scheme {
    pub distribution: Distribution,
    pub hash_tag: Option<[u8; 2]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Distribution {
    Ketama,
    Modula,
    Random,
}
