//! A pool's name for the log.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::guard;

/// Its clones follow a rename, so that connections which outlive a reload report the new name.
#[derive(Debug, Clone, Default)]
pub struct PoolName(Arc<Mutex<String>>);

impl PoolName {
    pub fn set(&self, name: &str) {
        name.clone_into(&mut guard(&self.0));
    }
}

impl fmt::Display for PoolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&guard(&self.0))
    }
}
