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

/// The system's allocator hands large buffers back to the kernel at once, and every large value
/// then pays for its page faults again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
