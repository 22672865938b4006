//! Which shard a key belongs on, and which group a lock belongs in. Pure.
//!
//! Keys go exactly where twemproxy 0.5.0 on x86 puts them. What looks like a slip here is one of
//! its quirks: changing it moves users' keys.

mod group;
mod hash;
mod ring;

pub use group::group_of;
pub use hash::Hash;
use ring::Ring;

/// A pool's `hash`, `distribution` and `hash_tag`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Scheme {
    pub hash: Hash,
    pub distribution: Distribution,
    pub hash_tag: Option<[u8; 2]>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Distribution {
    #[default]
    Ketama,
    Modula,
    Random,
}

impl Distribution {
    pub const ALL: [Self; 3] = [Self::Ketama, Self::Modula, Self::Random];

    /// As written in the settings file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ketama => "ketama",
            Self::Modula => "modula",
            Self::Random => "random",
        }
    }
}

impl Scheme {
    /// The part of a key that decides its place: a non-empty tag, or else all of it.
    pub fn hashed_part<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        let tag = self.hash_tag.and_then(|[opener, closer]| {
            let rest = &key[memchr::memchr(opener, key)? + 1..];
            Some(&rest[..memchr::memchr(closer, rest)?])
        });
        tag.filter(|tag| !tag.is_empty()).unwrap_or(key)
    }
}

/// A server that takes keys.
#[derive(Debug, Clone, Copy)]
pub struct Member<'a> {
    /// What [`Placement::locate`] returns for this server.
    pub index: usize,
    pub name: &'a str,
    pub weight: u32,
}

#[derive(Debug, Clone)]
pub struct Placement {
    scheme: Scheme,
    layout: Layout,
}

#[derive(Debug, Clone)]
enum Layout {
    /// At most one member, so nothing is hashed.
    Fixed(Option<usize>),
    Ketama(Ring),
    Modula {
        ring: Ring,
        total_weight: u64,
    },
    Random(Vec<usize>),
}

impl Placement {
    /// `members` are the live servers, by name length and then bytewise.
    pub fn new<'a>(scheme: Scheme, members: impl IntoIterator<Item = Member<'a>>) -> Self {
        let members: Vec<Member> = members.into_iter().filter(|m| m.weight > 0).collect();
        let total_weight = members.iter().map(|m| u64::from(m.weight)).sum();
        let layout = match scheme.distribution {
            _ if members.len() < 2 => Layout::Fixed(members.first().map(|m| m.index)),
            Distribution::Ketama => Layout::Ketama(Ring::ketama(&members, total_weight)),
            Distribution::Modula => Layout::Modula {
                ring: Ring::of_weights(&members),
                total_weight,
            },
            Distribution::Random => Layout::Random(members.iter().map(|m| m.index).collect()),
        };
        Self { scheme, layout }
    }

    /// The `index` of the member that holds `key`. `None` only when there are no members.
    pub fn locate(&self, key: &[u8]) -> Option<usize> {
        let hash = || u64::from(self.scheme.hash.of(self.scheme.hashed_part(key)));
        match &self.layout {
            Layout::Fixed(index) => *index,
            Layout::Ketama(ring) => ring.owner(hash()),
            Layout::Modula { ring, total_weight } => ring.owner(hash() % total_weight),
            Layout::Random(indexes) => Some(indexes[rand::random_range(..indexes.len())]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placement(distribution: Distribution, servers: &[(usize, &str, u32)]) -> Placement {
        let scheme = Scheme {
            hash: Hash::Md5,
            distribution,
            hash_tag: None,
        };
        let members = servers.iter().map(|&(index, name, weight)| Member {
            index,
            name,
            weight,
        });
        Placement::new(scheme, members)
    }

    fn owners(placement: &Placement) -> Vec<usize> {
        let locate = |n: u32| placement.locate(n.to_string().as_bytes()).unwrap();
        (0..1000).map(locate).collect()
    }

    #[test]
    fn only_the_first_tag_counts_and_only_if_it_is_not_empty() {
        for (tag, key, hashed) in [
            (b"{}", "a{b}c{d}", "b"),
            (b"{}", "{}a", "{}a"),
            (b"{}", "a{}{b}", "a{}{b}"),
            (b"{}", "}{a", "}{a"),
            (b"{}", "{{a}}", "{a"),
            (b"::", "a:b:c", "b"),
            (b"::", "a:", "a:"),
            (b"P:", "xPuser:1", "user"),
        ] {
            let scheme = Scheme {
                hash_tag: Some(*tag),
                ..Scheme::default()
            };
            assert_eq!(scheme.hashed_part(key.as_bytes()), hashed.as_bytes());
        }
    }

    #[test]
    fn every_distribution_answers_with_the_indexes_it_was_given() {
        for distribution in Distribution::ALL {
            assert_eq!(placement(distribution, &[]).locate(b"k"), None);
            let mut seen = owners(&placement(distribution, &[(3, "a", 1), (7, "b", 1)]));
            seen.sort_unstable();
            seen.dedup();
            assert_eq!(seen, [3, 7]);
        }
    }

    #[test]
    fn modula_lists_each_server_weight_times() {
        let placement = placement(
            Distribution::Modula,
            &[(0, "a", 2), (1, "b", 1), (2, "c", 3)],
        );
        for (n, owner) in owners(&placement).into_iter().enumerate() {
            let hash = Hash::Md5.of(n.to_string().as_bytes());
            assert_eq!(owner, [0, 0, 1, 2, 2, 2][hash as usize % 6]);
        }
    }

    #[test]
    fn huge_weights_take_no_more_room() {
        let servers = [(0, "a", u32::MAX / 2), (1, "b", u32::MAX)];
        for distribution in Distribution::ALL {
            let seen = owners(&placement(distribution, &servers));
            assert!(seen.contains(&0) && seen.contains(&1));
        }
    }

    #[test]
    fn a_light_server_can_get_no_ketama_points() {
        let lopsided = placement(Distribution::Ketama, &[(0, "a", 1), (1, "b", 1000)]);
        assert!(!owners(&lopsided).contains(&0));
    }
}
