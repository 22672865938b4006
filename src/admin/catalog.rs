//! Every metric's name, help text and source. A test holds `docs/metrics.md` against `/metrics`.

use std::time::UNIX_EPOCH;

use super::{Status, process};
use crate::diagnosis::Diagnosis;
use crate::memory;
use crate::metrics::{Histogram, Outcomes, PoolMetrics, ServerMetrics};

pub struct Metric<T> {
    /// Without the prefix of its table, or a counter's `_total`.
    pub name: &'static str,
    pub help: &'static str,
    pub source: Source<T>,
}

pub enum Source<T> {
    Counter(fn(&T) -> u64),
    Gauge(fn(&T) -> i64),
    Histogram(fn(&T) -> &Histogram),
    /// With a `command` label.
    ByCommand(fn(&T) -> Vec<(&'static str, &Histogram)>),
    /// A counter with an `outcome` label, and the label's values for won and refused.
    Outcomes(fn(&T) -> &Outcomes, [&'static str; 2]),
    /// A counter and a gauge that are left out where the system does not offer them.
    SystemCounter(fn(&T) -> Option<f64>),
    SystemGauge(fn(&T) -> Option<i64>),
}

/// One row a metric: its kind, its name, its help text, and how to read it.
macro_rules! table {
    ($($kind:ident $name:literal $help:literal $($source:expr),+;)*) => {
        &[$(Metric { name: $name, help: $help, source: Source::$kind($($source),+) }),*]
    };
}

pub const PROCESS: &[Metric<Status>] = table! {
    SystemCounter "cpu_seconds" "CPU time used, user and system."
        |_| process::cpu_seconds();
    SystemGauge "resident_memory_bytes" "Resident memory."
        |_| process::resident_bytes();
    SystemGauge "open_fds" "Open file descriptors."
        |_| process::open_descriptors();
    SystemGauge "max_fds" "The limit on open file descriptors."
        |_| process::max_descriptors();
    SystemGauge "start_time_seconds" "When the process started, in Unix time."
        |s| s.started_at.duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok();
};

pub const PROXY: &[Metric<Status>] = table! {
    Gauge "ready" "1 while /readyz answers 200."
        |s| s.why_not_ready().is_none().into();
    Gauge "max_clients" "The limit on clients, over all pools."
        |s| s.max_clients.get();
    Gauge "max_memory_bytes" "The memory budget, --max-memory."
        |_| memory::limit().try_into().unwrap_or(i64::MAX);
    Gauge "used_memory_bytes" "How much of the memory budget is in use."
        |_| memory::used().try_into().unwrap_or(i64::MAX);
    Counter "reloads" "Reloads that were applied."
        |s| s.reloads.get();
    Counter "reload_failures" "Reloads that were refused and changed nothing."
        |s| s.reload_failures.get();
    Gauge "last_reload_failed" "1 from a refused reload until one is applied."
        |s| s.last_reload_failed.get().into();
};

pub const POOL: &[Metric<PoolMetrics>] = table! {
    Gauge "clients" "Clients connected now."
        |p| p.clients.get();
    Counter "clients_accepted" "Connections accepted."
        |p| p.clients_accepted.get();
    Counter "clients_refused" "Connections turned away at a limit."
        |p| p.clients_refused.get();
    Counter "clients_closed_for_memory" "Clients closed to stay within --max-memory."
        |p| p.clients_closed_for_memory.get();
    Counter "client_errors" "Connections that ended in an I/O, TLS or protocol error, or at a limit."
        |p| p.client_errors.get();
    Counter "login_failures" "Logins with a wrong user or password."
        |p| p.login_failures.get();
    Counter "requests" "Commands received from clients."
        |p| p.requests.get();
    Counter "forward_errors" "Commands that failed because their shard did."
        |p| p.forward_errors.get();
    Counter "fragments" "Parts that multi-key commands were split into."
        |p| p.fragments.get();
    Counter "ejections" "Times that a shard was ejected."
        |p| p.server_ejects.get();
    Counter "stale_refusals" "FENCED commands answered with STALE."
        |p| p.stale_refusals.get();
    Outcomes "locks" "LOCK commands decided."
        |p| &p.locks.lock, ["granted", "busy"];
    Outcomes "unlocks" "UNLOCK commands decided."
        |p| &p.locks.unlock, ["released", "not_held"];
    Outcomes "extends" "EXTEND commands decided."
        |p| &p.locks.extend, ["extended", "not_held"];
    Histogram "lock_acquire_seconds" "From receipt to decision, for a LOCK without WAIT."
        |p| &p.locks.acquire_latency;
    Histogram "lock_wait_seconds" "From receipt to decision, for a LOCK with WAIT."
        |p| &p.locks.wait_latency;
    Gauge "lock_waiters" "LOCK commands waiting now."
        |p| p.locks.waiters.get();
    Gauge "lock_watchers" "LOCKWATCH commands waiting now."
        |p| p.locks.watchers.get();
    Counter "lock_grants_with_id" "Grants with ID."
        |p| p.locks.with_id.get();
    Counter "lock_grants_with_holder" "Grants with HOLDER."
        |p| p.locks.with_holder.get();
    Counter "lock_grants_shared" "Grants with SHARED."
        |p| p.locks.shared.get();
    Counter "lock_grants_of_permits" "Grants with PERMITS."
        |p| p.locks.permits.get();
    Counter "lock_grants_of_several_names" "Grants of several names by LOCKALL."
        |p| p.locks.over_several_names.get();
    Counter "lock_cancels" "UNLOCK commands with ID that were decided."
        |p| p.locks.cancels.get();
    Counter "fenced_reads" "FENCED_RO commands taken."
        |p| p.fenced_reads.get();
    Counter "fenced_under_several" "FENCEDALL commands taken."
        |p| p.fenced_under_several.get();
    Gauge "lock_keepalives" "KEEPALIVE locks being renewed now."
        |p| p.locks.keepalives.get();
    Counter "lock_renewals_lost" "KEEPALIVE locks that could not be renewed."
        |p| p.locks.renewals_lost.get();
    Counter "lock_overloaded" "Lock commands refused because of overload."
        |p| p.locks.overloaded.get();
    Counter "lock_breaks" "Locks released by LOCKBREAK."
        |p| p.locks.breaks.get();
    Counter "adopted_commands" "Commands, scripts and transactions run on adopted keys."
        |p| p.locks.adopted_commands.get();
    Counter "adopted_refusals" "Requests on adopted keys that could not be served, or had no quorum."
        |p| p.locks.adopted_refusals.get();
    Counter "lock_heals" "Keys put back on a master after an extension."
        |p| p.locks.heals.get();
    Counter "lock_events_stored" "Lock events that the history server took."
        |p| p.events_stored.get();
    Counter "lock_events_dropped" "Lock events that could not be stored or logged."
        |p| p.events_dropped.get();
    Gauge "lock_quorum" "1 while every group of masters has a voting quorum."
        |p| (p.locks.groups_without_quorum.get() <= 0).into();
};

pub const DIAGNOSIS: &[Metric<Diagnosis>] = table! {
    ByCommand "command_seconds" "From a command's start to its reply, unless it asked to wait."
        |d| d.commands.used().collect();
    Counter "slow_requests" "Commands that took slowlog_threshold or longer."
        |d| d.slowlog.count.get();
};

pub const SHARD: &[Metric<ServerMetrics>] = table! {
    Histogram "latency_seconds" "From queueing a request on a shared connection to its outcome."
        |s| &s.latency;
};

/// For shards and masters alike.
pub const SERVER: &[Metric<ServerMetrics>] = table! {
    Gauge "up" "1 while it is up."
        |s| s.up.get().into();
    Gauge "connections" "Connections to it that are open now."
        |s| s.connections.get();
    Counter "connections_opened" "Connections made to it."
        |s| s.connections_opened.get();
    Counter "errors" "Connections to it that could not be made, broke, or that it closed."
        |s| s.errors.get() + s.eof.get();
    Counter "timeouts" "Times that it did not answer in time."
        |s| s.timeouts.get();
    Counter "requests" "Requests sent to it."
        |s| s.requests.get();
    Counter "responses" "Replies read from it."
        |s| s.responses.get();
    Counter "request_bytes" "Bytes sent to it."
        |s| s.request_bytes.get();
    Counter "response_bytes" "Bytes read from it."
        |s| s.response_bytes.get();
    Gauge "pending_requests" "Requests that are queued for it or await its reply."
        |s| s.unsent.get() + s.unanswered.get();
    Gauge "pending_bytes" "The size of those requests."
        |s| s.unsent_bytes.get() + s.unanswered_bytes.get();
};

pub const MASTER: &[Metric<ServerMetrics>] = table! {
    Gauge "voting" "1 while its vote counts."
        |s| s.voting.get().into();
    Histogram "latency_seconds" "The round trip of a call to it."
        |s| &s.latency;
};
