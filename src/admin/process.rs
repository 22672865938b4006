//! What the kernel knows about this process. A figure that it does not offer is `None`.

use std::fs;

use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};
use nix::sys::time::TimeValLike;

pub fn cpu_seconds() -> Option<f64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF).ok()?;
    Some((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

pub fn resident_bytes() -> Option<i64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let figure = status.lines().find_map(|row| row.strip_prefix("VmRSS:"))?;
    let kibibytes: i64 = figure.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}

pub fn open_descriptors() -> Option<i64> {
    let listed = fs::read_dir("/dev/fd").ok()?.count();
    // The listing holds one itself.
    i64::try_from(listed.saturating_sub(1)).ok()
}

pub fn max_descriptors() -> Option<i64> {
    let (soft, _) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    i64::try_from(soft).ok()
}
