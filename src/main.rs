//! A Redis proxy that runs Redlock for its clients. `docs/architecture.md` maps the modules.

mod admin;
mod backend;
mod cli;
mod command;
mod config;
mod lock;
mod metrics;
mod placement;
mod resp;
mod server;
mod shard;

fn main() -> std::process::ExitCode {
    cli::main()
}
