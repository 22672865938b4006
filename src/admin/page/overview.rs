//! What anybody may see: the state of pools and servers, with no lock, key, owner or client in it.

use futures::future::join_all;
use serde_json::{Value, json};

use super::Access;
use crate::admin::{PoolView, Status};
use crate::config::Source;
use crate::history::unix_ms;
use crate::lock::{GroupReport, MasterReport};
use crate::metrics::ServerMetrics;

pub async fn of(status: &Status, access: Access) -> Value {
    let views = status.views();
    let pools = join_all(views.iter().map(|view| pool(view, status))).await;
    let host = nix::unistd::gethostname().unwrap_or_default();
    json!({
        "host": host.to_string_lossy(),
        "version": env!("CARGO_PKG_VERSION"),
        "now": unix_ms(),
        "uptime": status.started.elapsed().as_millis() as u64,
        "draining": status.draining.get(),
        "reload_failed": status.last_reload_failed.get(),
        "needs_login": access == Access::ByLogin,
        "pools": pools,
    })
}

async fn pool(view: &PoolView, status: &Status) -> Value {
    let (settings, metrics) = (&view.settings, &view.metrics);
    let (mode, groups) = match (&settings.locks.groups[..], &settings.data.source) {
        _ if !settings.locks.is_enabled => ("off", None),
        ([], Source::Cluster(_)) => ("off", None),
        ([], Source::Servers(_)) => ("shards", None),
        _ => ("masters", view.inspector.groups().await),
    };
    let masters = metrics.masters.live();
    let master = |report: &MasterReport| {
        let figures = masters.iter().find(|(name, _)| *name == report.name);
        json!({
            "name": report.name,
            "votes": report.votes,
            "standing": report.standing,
            "reason": report.reason,
            "advice": report.advice,
            "wait": report.wait.map(|(left, all)| json!({ "left": left, "all": all })),
            "copied": figures.filter(|(_, it)| it.rejoins.get() > 0).map(|(_, it)| it.rejoin_copied.get()),
            "round_trip": figures.and_then(|(_, it)| status.trends.latency_of(it)),
        })
    };
    let group = |report: &GroupReport| {
        let change = report
            .change
            .as_ref()
            .map(|(other, (left, all))| json!({ "other": other, "left": left, "all": all }));
        let masters = Vec::from_iter(report.masters.iter().map(master));
        json!({ "name": report.name, "needed": report.needed, "masters": masters, "change": change })
    };
    let shard = |(name, figures): (String, std::sync::Arc<ServerMetrics>)| {
        json!({
            "name": name,
            "up": figures.up.get(),
            "requests": figures.requests.get(),
            "pending": figures.unsent.get() + figures.unanswered.get(),
            "errors": figures.errors.get() + figures.timeouts.get(),
            "round_trip": status.trends.latency_of(&figures),
        })
    };
    json!({
        "name": settings.name,
        "listen": settings.listen.to_string(),
        "mode": mode,
        "has_admin": settings.users.iter().any(|user| user.is_admin),
        "groups": groups.map(|groups| Vec::from_iter(groups.iter().map(group))),
        "shards": Vec::from_iter(metrics.shards.live().into_iter().map(shard)),
        "clients": metrics.clients.get(),
        "waiters": metrics.locks.waiters.get(),
        "keepalives": metrics.locks.keepalives.get(),
        "slow_requests": view.diagnosis.slowlog.count.get(),
        "trend": status.trends.of(metrics),
    })
}
