//! Where a pool's locks live, worked out from its settings.

use serde_json::json;

use super::lists::List;
use crate::config::{self, RestartGuard, Source};
use crate::lock::wire::{Key, LAYOUT_2, Probe};
use crate::placement::{Distribution, Member, Placement, Scheme, group_of};

pub struct Plan {
    pub prefix: String,
    /// In single-master mode, one for each shard.
    pub groups: Vec<config::Group>,
    pub db: u32,
    /// Proxies that place locks alike have the same text. It is stored on the masters.
    placement: String,
    /// The same, as layout 1 stores it: with every master's name.
    placement_in_layout_1: String,
    /// When a reload changes this, locks have moved, unless [`Self::follows`] says otherwise.
    pub identity: String,
    chooser: Chooser,
}

enum Chooser {
    ByName(Vec<String>),
    /// Single-master mode: where the key would live as data.
    ByKey(Placement),
}

impl Plan {
    /// The error says what the settings lack for locks.
    pub fn of(pool: &config::Pool) -> Result<Self, &'static str> {
        if !pool.locks.is_enabled {
            return Err("this pool has `locks: false`; use a pool that has locks");
        }
        let (groups, db, placement, chooser) = match (&pool.locks.groups[..], &pool.data.source) {
            ([_, ..], _) => {
                let groups = pool.locks.groups.clone();
                let names = groups.iter().map(|group| group.name.clone()).collect();
                let placement = describe_groups(&groups);
                (groups, 0, placement, Chooser::ByName(names))
            }
            ([], Source::Servers(shards)) if !shards.is_empty() => {
                let scheme = steady(pool.data.scheme);
                let members = shards.iter().enumerate().map(|(index, shard)| Member {
                    index,
                    name: &shard.name,
                    weight: shard.weight,
                });
                let groups = shards.iter().map(|shard| config::Group {
                    name: String::new(),
                    masters: vec![shard.clone()],
                });
                let chooser = Chooser::ByKey(Placement::new(scheme, members));
                (
                    groups.collect(),
                    pool.data.db.unwrap_or(0),
                    describe_shards(scheme, shards),
                    chooser,
                )
            }
            ([], Source::Cluster(_)) => {
                return Err(
                    "a Redis Cluster cannot hold locks safely; add locks.masters to this pool",
                );
            }
            ([], Source::Servers(_)) => {
                return Err("this pool has no locks.masters and no servers");
            }
        };
        let adopted = describe_patterns(pool);
        let placement = placement + &adopted;
        // Only the guard makes it safe for a master's name to point at another server.
        let is_by_address = pool.locks.restart_guard == RestartGuard::Off;
        let masters = groups
            .iter()
            .flat_map(|group| &group.masters)
            .filter(|_| is_by_address);
        let mut addresses: Vec<_> = masters
            .map(|master| (&master.name, master.endpoint.address.to_string()))
            .collect();
        addresses.sort();
        let prefix = pool.locks.prefix.clone();
        let identity = json!([prefix, db, placement, addresses]).to_string();
        let is_pinned = pool.locks.layout == 1 || is_by_address;
        Ok(Self {
            prefix,
            groups,
            db,
            placement: match &chooser {
                _ if is_pinned => placement.clone(),
                Chooser::ByName(groups) => format!("{LAYOUT_2}, groups {}{adopted}", json!(groups)),
                Chooser::ByKey(_) => format!("{LAYOUT_2}, shards {placement}"),
            },
            placement_in_layout_1: placement,
            identity,
            chooser,
        })
    }

    /// Whether the masters would be told nothing new.
    pub fn is_same_as(&self, old: &Self) -> bool {
        self.identity == old.identity && self.placement == old.placement
    }

    /// Whether the leases that `old` gave stay valid: only the layout differs, or one master of a group.
    pub fn follows(&self, old: &Self) -> bool {
        let is_near = |(new, old): (&config::Group, &config::Group)| {
            let (new, old) = (List::of(new), List::of(old));
            new == old || new.is_neighbour_of(&old)
        };
        let has_near_lists = (&self.prefix, self.db, &self.placement)
            == (&old.prefix, old.db, &old.placement)
            && self.placement != self.placement_in_layout_1
            && self.groups.iter().zip(&old.groups).all(is_near);
        self.identity == old.identity || has_near_lists
    }

    /// What every probe of this group's masters says of the placement.
    pub fn probe(&self, group: &config::Group) -> Probe {
        Probe {
            prefix: self.prefix.clone(),
            placement: self.placement.clone(),
            placement_in_layout_1: self.placement_in_layout_1.clone(),
            list: List::of(group).text(),
            ..Probe::default()
        }
    }

    pub fn has_masters(&self) -> bool {
        matches!(self.chooser, Chooser::ByName(_))
    }

    pub fn group_of(&self, name: &[u8], key: &Key) -> usize {
        match &self.chooser {
            Chooser::ByName(names) => group_of(name, names),
            Chooser::ByKey(placement) => placement.locate(key.bytes()).unwrap_or(0),
        }
    }
}

/// A lock must always be looked for in the same place.
fn steady(scheme: Scheme) -> Scheme {
    match scheme.distribution {
        Distribution::Random => Scheme {
            distribution: Distribution::Ketama,
            ..scheme
        },
        _ => scheme,
    }
}

fn describe_groups(groups: &[config::Group]) -> String {
    let describe = |group: &config::Group| {
        let names: Vec<_> = group.masters.iter().map(|master| &master.name).collect();
        (group.name.clone(), json!(names))
    };
    serde_json::Value::Object(groups.iter().map(describe).collect()).to_string()
}

/// Holders on the shards and on the masters do not see each other, so proxies must agree on these.
/// And on the pool's database, which decides the locks' names.
fn describe_patterns(pool: &config::Pool) -> String {
    let patterns = Vec::from_iter(pool.locks.adopt.iter().map(|it| [&it.text, &it.strip]));
    match pool.adopted_db() {
        _ if patterns.is_empty() => String::new(),
        0 => format!(", adopting {}", json!(patterns)),
        db => format!(", adopting {} in database {db}", json!(patterns)),
    }
}

fn describe_shards(scheme: Scheme, shards: &[config::Server]) -> String {
    let shards: Vec<_> = shards
        .iter()
        .map(|shard| (&shard.name, shard.weight))
        .collect();
    json!([
        scheme.hash.name(),
        scheme.distribution.name(),
        scheme.hash_tag,
        shards
    ])
    .to_string()
}
