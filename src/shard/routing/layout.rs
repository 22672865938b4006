//! Which place each key has, and which node serves each place, at one moment.

use std::hash::Hasher;
use std::ops::RangeInclusive;
use std::rc::Rc;

use bytes::Bytes;
use siphasher::sip::SipHasher13;
use tokio::sync::watch;

use crate::command::{OWN_KEY_PREFIX, Route, Spec};
use crate::config::{self, CrossShard, Source};
use crate::placement::{Distribution, Member, Placement, Scheme};
use crate::resp::{Request, encode};
use crate::shard::cluster::{SLOTS, slot_of, tag_of};
use crate::shard::routing::Node;
use crate::shard::{Place, Refusal};

const NO_SERVERS: Refusal =
    Bytes::from_static(b"-ERR this pool serves locks only; give it servers to store data\r\n");
const NO_OWNER: Refusal = Bytes::from_static(
    b"-CLUSTERDOWN the proxy knows of no node that serves this slot; its log says why\r\n",
);
const CROSS_SHARD: Refusal = Bytes::from_static(
    b"-CROSSSLOT Keys in request don't hash to the same shard; a common hash tag keeps keys together\r\n",
);
const CROSS_SLOT: Refusal =
    Bytes::from_static(b"-CROSSSLOT Keys in request don't hash to the same slot\r\n");
const UNOWNED: u16 = u16::MAX;

pub struct Layout {
    /// The nodes that hold keys now, each server once.
    pub serving: Vec<Rc<Node>>,
    /// Differs between layouts that put keys differently, and is the same in every proxy.
    pub stamp: u64,
    nodes: Vec<Rc<Node>>,
    map: Map,
    replaced: watch::Sender<bool>,
}

enum Map {
    Ring {
        scheme: Scheme,
        live: Placement,
        /// Where keys belong while no shard is ejected.
        home: Placement,
    },
    /// For each slot, an index into `nodes`.
    Slots(Vec<u16>),
}

impl Layout {
    /// `nodes` are the pool's servers, in their order.
    pub fn of_ring(data: &config::Data, nodes: Vec<Rc<Node>>) -> Self {
        let servers = match &data.source {
            Source::Servers(servers) => &servers[..],
            Source::Cluster(_) => &[],
        };
        let members = servers.iter().enumerate().map(|(index, server)| Member {
            index,
            name: &server.name,
            weight: server.weight,
        });
        // With every shard out, keys may as well go home: the first one back then serves at once.
        let all_are_out = nodes.iter().all(|node| node.is_ejected.get());
        let live = members
            .clone()
            .filter(|m| all_are_out || !nodes[m.index].is_ejected.get());
        let mut serving: Vec<Rc<Node>> = Vec::new();
        for node in live.clone().map(|member| &nodes[member.index]) {
            if serving.iter().all(|known| known.address != node.address) {
                serving.push(Rc::clone(node));
            }
        }
        let map = Map::Ring {
            scheme: data.scheme,
            live: Placement::new(data.scheme, live),
            home: Placement::new(data.scheme, members),
        };
        Self::new(serving, nodes, map)
    }

    /// Each range comes with the index of its node.
    pub fn of_slots(nodes: Vec<Rc<Node>>, ranges: &[(RangeInclusive<Place>, usize)]) -> Self {
        let mut owners = vec![UNOWNED; SLOTS];
        for (range, node) in ranges {
            if let (Some(slots), Ok(node)) = (owners.get_mut(range.clone()), u16::try_from(*node)) {
                slots.fill(node);
            }
        }
        Self::new(nodes.clone(), nodes, Map::Slots(owners))
    }

    fn new(serving: Vec<Rc<Node>>, nodes: Vec<Rc<Node>>, map: Map) -> Self {
        let names = serving.iter().map(|node| &*node.backend.name);
        let stamp = match &map {
            Map::Ring { .. } => stamp(names, None),
            Map::Slots(owners) => stamp(names, Some(owners)),
        };
        let replaced = watch::Sender::new(false);
        Self {
            serving,
            stamp,
            nodes,
            map,
            replaced,
        }
    }

    pub fn nodes(&self) -> &[Rc<Node>] {
        &self.nodes
    }

    pub fn mark_replaced(&self) {
        self.replaced.send_replace(true);
    }

    pub fn replaced(&self) -> impl Future<Output = ()> + use<> {
        let mut replaced = self.replaced.subscribe();
        async move { drop(replaced.wait_for(|is_so| *is_so).await) }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.map, Map::Slots(_))
    }

    /// Whether the pool is one plain server, so that every key has the same place.
    #[inline]
    pub fn is_sole(&self) -> bool {
        self.nodes.len() == 1 && !self.is_cluster()
    }

    pub fn is_random(&self) -> bool {
        matches!(&self.map, Map::Ring { scheme, .. } if scheme.distribution == Distribution::Random)
    }

    #[inline]
    pub fn locate(&self, key: &[u8]) -> Result<Place, Refusal> {
        match &self.map {
            Map::Ring { live, .. } => live.locate(key).ok_or_else(|| self.nowhere()),
            Map::Slots(_) => Ok(slot_of(key)),
        }
    }

    #[inline]
    pub fn node(&self, place: Place) -> Result<&Rc<Node>, Refusal> {
        let index = match &self.map {
            Map::Ring { .. } => place,
            Map::Slots(owners) => owners
                .get(place)
                .map_or(usize::MAX, |node| usize::from(*node)),
        };
        self.nodes.get(index).ok_or_else(|| self.nowhere())
    }

    /// For a command that any node can answer: the first that is up.
    pub fn any_node(&self) -> Result<&Rc<Node>, Refusal> {
        let up = self.serving.iter().find(|node| node.is_up());
        up.or(self.serving.first()).ok_or_else(|| self.nowhere())
    }

    pub fn every_node(&self) -> Result<&[Rc<Node>], Refusal> {
        self.any_node().map(|_| &self.serving[..])
    }

    /// The places that a node serves.
    pub fn places_of(&self, node: &Rc<Node>) -> impl Iterator<Item = Place> {
        let places = if self.is_cluster() {
            SLOTS
        } else {
            self.nodes.len()
        };
        (0..places).filter(move |place| self.node(*place).is_ok_and(|own| Rc::ptr_eq(own, node)))
    }

    pub fn any_place(&self) -> Result<Place, Refusal> {
        self.places_of(self.any_node()?)
            .next()
            .ok_or_else(|| self.nowhere())
    }

    /// A command without keys goes anywhere. So does one too malformed to show its keys: the shard
    /// words the error.
    #[inline]
    pub fn destination(
        &self,
        spec: &Spec,
        request: &Request,
        policy: CrossShard,
    ) -> Result<Place, Refusal> {
        if let Route::Publish(_) = spec.route {
            return self.locate(request.arg(1).unwrap_or_default());
        }
        match self.place_of(spec, request, policy)? {
            Some(place) => Ok(place),
            None => self.any_place(),
        }
    }

    /// The one place of a command's keys, or `None` if it has no keys.
    #[inline]
    pub fn place_of(
        &self,
        spec: &Spec,
        request: &Request,
        policy: CrossShard,
    ) -> Result<Option<Place>, Refusal> {
        match spec.only_key().and_then(|index| request.arg(index)) {
            Some(key) => self.locate(key).map(Some),
            None => self.place_of_several(spec, request, policy),
        }
    }

    fn place_of_several(
        &self,
        spec: &Spec,
        request: &Request,
        policy: CrossShard,
    ) -> Result<Option<Place>, Refusal> {
        if self.is_sole() {
            return Ok(Some(0));
        }
        let mut place = None;
        for key in spec
            .keys(request)
            .into_iter()
            .filter_map(|index| request.arg(index))
        {
            place = self.together(place, Some(self.locate(key)?))?;
            if policy == CrossShard::FirstKey {
                return Ok(place);
            }
        }
        // A Cluster's nodes judge patterns themselves.
        if let Map::Ring { scheme, .. } = &self.map {
            for pattern in spec
                .key_patterns(request)
                .into_iter()
                .filter_map(|at| request.arg(at))
            {
                let fixed = pattern
                    .split(|byte| *byte == b'*')
                    .next()
                    .unwrap_or_default();
                if scheme.hashed_part(fixed).len() == fixed.len() {
                    return Err(CROSS_SHARD);
                }
                place = self.together(place, Some(self.locate(fixed)?))?;
            }
        }
        Ok(place)
    }

    /// The place that two uses of keys share. Under `distribution: random` the first draw stands.
    pub fn together(
        &self,
        first: Option<Place>,
        second: Option<Place>,
    ) -> Result<Option<Place>, Refusal> {
        match (first, second) {
            (Some(first), Some(second)) if first != second && !self.is_random() => {
                Err(if self.is_cluster() {
                    CROSS_SLOT
                } else {
                    CROSS_SHARD
                })
            }
            _ => Ok(first.or(second)),
        }
    }

    /// Refuses a key that is not always in this place, since fence marks stay where they were made.
    pub fn check_at_home(&self, key: &[u8], place: Place) -> Result<(), Refusal> {
        let Map::Ring { home, .. } = &self.map else {
            return Ok(());
        };
        if self.is_random() && !self.is_sole() {
            return Err(encode::error(
                "ERR FENCED needs each key to stay on one shard, and this pool's distribution is random",
            ));
        }
        match home
            .locate(key)
            .and_then(|home| self.nodes.get(home).filter(|_| home != place))
        {
            None => Ok(()),
            Some(node) => Err(encode::error(format!(
                "ERR FENCED cannot run while a shard is ejected and this key is away from shard {}, \
                 which has its fence marks",
                node.backend.name
            ))),
        }
    }

    /// The name of a key of the proxy's own that lives in `place`.
    pub fn own_key(&self, name: &str, place: Place) -> String {
        match self.map {
            Map::Ring { .. } => format!("{OWN_KEY_PREFIX}{name}"),
            Map::Slots(_) => format!("{OWN_KEY_PREFIX}{name}:{{{}}}", tag_of(place)),
        }
    }

    fn nowhere(&self) -> Refusal {
        if self.is_cluster() {
            NO_OWNER
        } else {
            NO_SERVERS
        }
    }
}

/// SCAN cursors carry it from one proxy to another, of any release, so these bytes must not change.
fn stamp<'a>(names: impl Iterator<Item = &'a str>, slot_owners: Option<&[u16]>) -> u64 {
    let mut hasher = SipHasher13::new();
    for name in names {
        hasher.write(name.as_bytes());
        hasher.write(&[0xff]);
    }
    if let Some(owners) = slot_owners {
        hasher.write(&(owners.len() as u64).to_le_bytes());
        owners
            .iter()
            .for_each(|owner| hasher.write(&owner.to_le_bytes()));
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers are those of the first release, which used Rust 1.95's `DefaultHasher`.
    #[test]
    fn stamps_never_change() {
        let names = || ["shard-0", "shard-1"].into_iter();
        let owners: Vec<u16> = (0..SLOTS).map(|slot| u16::from(slot >= 8192)).collect();
        assert_eq!(stamp(names(), None), 5207644153498056349);
        assert_eq!(stamp(names(), Some(&owners)), 13308560015346276351);
    }
}
