//! A Redis proxy that runs Redlock for its clients.

/// The system's allocator hands large buffers back to the kernel at once, and every large value
/// then pays for its page faults again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    redlock_proxy::cli::main()
}
