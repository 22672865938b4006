//! Sorted points, each owned by a server: the ground that ketama and modula share.

use md5::{Digest, Md5};

use super::Member;

const POINTS_PER_SERVER: f32 = 160.0;
const POINTS_PER_DIGEST: f32 = 4.0;
/// twemproxy formats `<name>-<n>` into a buffer of this size.
const MAX_LABEL_BYTES: usize = 272;

#[derive(Debug, Clone)]
pub struct Ring {
    points: Vec<u64>,
    owners: Vec<usize>,
}

impl Ring {
    pub fn ketama(members: &[Member], total_weight: u64) -> Self {
        let mut points = Vec::new();
        for member in members {
            for n in 0..digest_count(member.weight, total_weight, members.len()) {
                let mut label = format!("{}-{n}", member.name).into_bytes();
                label.truncate(MAX_LABEL_BYTES);
                for word in Md5::digest(label).as_chunks::<4>().0 {
                    points.push((u64::from(u32::from_le_bytes(*word)), member.index));
                }
            }
        }
        // Stable, as glibc's qsort is: of two equal points, the earlier server's wins.
        points.sort_by_key(|&(point, _)| point);
        let (points, owners) = points.into_iter().unzip();
        Self { points, owners }
    }

    /// Gives each member the next `weight` positions, counting from 0.
    pub fn of_weights(members: &[Member]) -> Self {
        let ends = members.iter().scan(0, |taken, member| {
            *taken += u64::from(member.weight);
            Some((*taken - 1, member.index))
        });
        let (points, owners) = ends.unzip();
        Self { points, owners }
    }

    /// The owner of the first point at or after `position`, wrapping round.
    pub fn owner(&self, position: u64) -> Option<usize> {
        let at = self.points.partition_point(|&point| point < position);
        self.owners.get(at).or(self.owners.first()).copied()
    }
}

/// Each step rounds to 32 bits, as in twemproxy. Exact arithmetic would move keys.
fn digest_count(weight: u32, total_weight: u64, servers: usize) -> u32 {
    let share = weight as f32 / total_weight as f32;
    let digests = share * POINTS_PER_SERVER / POINTS_PER_DIGEST * servers as f32;
    ((f64::from(digests) + 1e-10) as f32).floor() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_costs_some_pool_sizes_a_digest() {
        let short = (1..=100).filter(|&n| digest_count(1, n as u64, n) != 40);
        assert_eq!(short.collect::<Vec<_>>(), [25, 47, 50, 55, 61, 71, 94, 100]);
        assert_eq!(digest_count(1, 25, 25), 39);
    }

    #[test]
    fn a_position_past_the_last_point_wraps() {
        let ring = Ring {
            points: vec![10, 20],
            owners: vec![1, 0],
        };
        let owners = [0, 10, 11, 20, 21].map(|position| ring.owner(position).unwrap());
        assert_eq!(owners, [1, 1, 0, 0, 1]);
    }
}
