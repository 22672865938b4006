//! A deterministic simulator for the lock protocol. It runs the proxy's own lock service and Lua,
//! on virtual time, against a model of Redis. `docs/testing.md` says how to use it.
//!
//! | Part | Modules |
//! |---|---|
//! | Many runs | `search`, `shrink`, `mutations` |
//! | One run | `run`, with `habits` and `adopted/` during the faults, `calm` after them, and `safety` |
//! | The machines | `client`, `fleet`, `proxy`, `network`, `master`, `redis/` |
//! | What they share | `world`, `history`, `scenario`, `executor`, `dice` |

mod adopted;
mod aim;
mod calm;
mod client;
pub mod dice;
mod executor;
mod fleet;
mod habits;
pub mod history;
mod invariants;
mod master;
pub mod mutations;
mod network;
mod proxy;
pub mod redis;
pub mod run;
mod safety;
pub mod scenario;
pub mod search;
pub mod shrink;
mod world;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
