//! The inside of the `redlock-proxy` binary. `docs/architecture.md` maps the modules.
//!
//! **This is not an API.** It is a library only so that the simulator, the fuzz targets and the
//! benchmarks can run the code that ships. Any release may change any of it.

mod admin;
pub mod adopt;
pub mod backend;
pub mod cli;
pub mod command;
pub mod config;
mod diagnosis;
mod history;
pub mod lock;
mod memory;
pub mod metrics;
pub mod placement;
pub mod resp;
mod server;
mod shard;
mod users;
