//! Serves the keys that match `locks.adopt` as locks. `docs/adoption.md` says what a user gets.
//!
//! A [`Call`] is a command, a script or a transaction on one such key. It runs here, against a
//! `virtual_key` that stands for what the masters have, and only its net effect is sent to them.
//!
//! | Module | Job |
//! |---|---|
//! | `serve` | Reads the lock, evaluates, commits, and tries again after a conflict |
//! | `evaluation` | Runs a call, and finds its net effect |
//! | `sandbox` | Runs a client's Lua, within limits |
//! | `stage` | What a script can reach: the key, and notices for its waiters. Pure. |
//! | `virtual_key` | Redis's string and expiry commands, on one key. Pure. |
//! | `call`, `scripts` | Which requests are for a lock, and the scripts that clients have loaded |
//! | `reply` | What all of those answer with |

mod call;
mod evaluation;
mod reply;
mod sandbox;
pub mod scripts;
mod serve;
mod stage;
mod virtual_key;

pub use call::{Call, Step, Target, adopted_key};
pub use serve::{Client, Served};
