//! Renders the catalog as OpenMetrics text.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::Status;
use super::catalog::{self, Metric, Source};
use super::status::NamedPools;
use crate::metrics::{Family, Histogram, PoolMetrics, ServerMetrics};

type Labels = Vec<(&'static str, String)>;

pub fn render(status: &Arc<Status>) -> Result<String, fmt::Error> {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Everything(Arc::clone(status))));
    let mut text = String::new();
    text::encode(&mut text, &registry)?;
    Ok(text)
}

#[derive(Debug)]
struct Everything(Arc<Status>);

impl Collector for Everything {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let out = &mut out;
        let help = "Always 1; the label gives the version.";
        out.encode_descriptor("redlock_build_info", help, None, MetricType::Gauge)?
            .encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?
            .encode_gauge(&1)?;

        let whole = [(Labels::new(), Arc::clone(&self.0))];
        encode_table(out, "process", catalog::PROCESS, &whole)?;
        encode_table(out, "redlock", catalog::PROXY, &whole)?;

        let pools = self.0.pools();
        let shards = servers(&pools, "shard", |pool| &pool.shards);
        let masters = servers(&pools, "master", |pool| &pool.masters);
        let pools: Vec<_> = pools
            .into_iter()
            .map(|(name, pool)| (vec![label("pool", &name)], pool))
            .collect();
        encode_table(out, "redlock", catalog::POOL, &pools)?;
        let views = self.0.views().into_iter();
        let diagnoses =
            Vec::from_iter(views.map(|it| (vec![label("pool", &it.settings.name)], it.diagnosis)));
        encode_table(out, "redlock", catalog::DIAGNOSIS, &diagnoses)?;
        encode_table(out, "redlock_shard", catalog::SERVER, &shards)?;
        encode_table(out, "redlock_shard", catalog::SHARD, &shards)?;
        encode_table(out, "redlock_master", catalog::SERVER, &masters)?;
        encode_table(out, "redlock_master", catalog::MASTER, &masters)
    }
}

fn servers(
    pools: &NamedPools,
    role: &'static str,
    family: fn(&PoolMetrics) -> &Family<ServerMetrics>,
) -> Vec<(Labels, Arc<ServerMetrics>)> {
    let mut servers = Vec::new();
    for (pool_name, pool) in pools {
        for (name, server) in family(pool).live() {
            servers.push((vec![label("pool", pool_name), label(role, &name)], server));
        }
    }
    servers
}

/// `prometheus-client` does not escape label values, and servers' names may hold quote marks.
fn label(key: &'static str, value: &str) -> (&'static str, String) {
    let value = value.replace('\\', r"\\");
    (key, value.replace('"', "\\\"").replace('\n', r"\n"))
}

fn encode_table<T>(
    out: &mut DescriptorEncoder,
    prefix: &str,
    table: &[Metric<T>],
    members: &[(Labels, Arc<T>)],
) -> fmt::Result {
    for metric in table {
        let kind = match metric.source {
            Source::Counter(_) | Source::Outcomes(..) | Source::SystemCounter(_) => {
                MetricType::Counter
            }
            Source::Gauge(_) | Source::SystemGauge(_) => MetricType::Gauge,
            Source::Histogram(_) | Source::ByCommand(_) => MetricType::Histogram,
        };
        let name = format!("{prefix}_{}", metric.name);
        let mut out = out.encode_descriptor(&name, metric.help, None, kind)?;
        for (labels, member) in members {
            encode_member(&mut out, &metric.source, labels, member)?;
        }
    }
    Ok(())
}

fn encode_member<T>(
    out: &mut MetricEncoder,
    source: &Source<T>,
    labels: &Labels,
    member: &T,
) -> fmt::Result {
    match source {
        Source::Counter(read) => encode_count(out, labels, read(member)),
        Source::Gauge(read) if labels.is_empty() => out.encode_gauge(&read(member)),
        Source::Gauge(read) => out.encode_family(labels)?.encode_gauge(&read(member)),
        Source::SystemCounter(read) => read(member).map_or(Ok(()), |value| {
            out.encode_counter::<NoLabelSet, _, u64>(&value, None)
        }),
        Source::SystemGauge(read) => read(member).map_or(Ok(()), |value| out.encode_gauge(&value)),
        Source::Histogram(read) => encode_histogram(out, labels, read(member)),
        Source::ByCommand(read) => read(member).into_iter().try_for_each(|(name, histogram)| {
            let mut labels = labels.clone();
            labels.push(label("command", name));
            encode_histogram(out, &labels, histogram)
        }),
        Source::Outcomes(read, [won, refused]) => {
            let outcomes = read(member);
            for (outcome, counter) in [
                (*won, &outcomes.won),
                (*refused, &outcomes.refused),
                ("no_quorum", &outcomes.no_quorum),
            ] {
                let mut labels = labels.clone();
                labels.push(label("outcome", outcome));
                encode_count(out, &labels, counter.get())?;
            }
            Ok(())
        }
    }
}

fn encode_histogram(
    out: &mut MetricEncoder,
    labels: &Labels,
    histogram: &Histogram,
) -> fmt::Result {
    let buckets: Vec<_> = histogram.buckets().collect();
    let count = buckets.iter().map(|(_, count)| count).sum();
    let mut out = out.encode_family(labels)?;
    out.encode_histogram::<NoLabelSet>(histogram.sum_seconds(), count, &buckets, None)
}

fn encode_count(out: &mut MetricEncoder, labels: &Labels, count: u64) -> fmt::Result {
    if labels.is_empty() {
        return out.encode_counter::<NoLabelSet, _, u64>(&count, None);
    }
    out.encode_family(labels)?
        .encode_counter::<NoLabelSet, _, u64>(&count, None)
}
