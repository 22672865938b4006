//! Which group of masters holds a lock.

use md5::{Digest, Md5};

/// The position of the group whose `MD5(group name, a zero byte, lock name)` is bytewise highest.
///
/// Proxies that disagreed on this would grant one lock twice, so it can never change.
pub fn group_of(lock_name: &[u8], group_names: &[String]) -> usize {
    if group_names.len() < 2 {
        return 0;
    }
    let score = |group: &String| -> [u8; 16] {
        let hasher = Md5::new_with_prefix(group).chain_update([0]);
        hasher.chain_update(lock_name).finalize().into()
    };
    let groups = group_names.iter().enumerate();
    let best = groups.max_by_key(|(_, group)| score(group));
    best.map_or(0, |(position, _)| position)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(lock: &str, groups: &[&'static str]) -> &'static str {
        let names: Vec<String> = groups.iter().map(|&name| name.into()).collect();
        groups[group_of(lock.as_bytes(), &names)]
    }

    /// The expected groups come from `printf 'GROUP\0LOCK' | md5sum`.
    #[test]
    fn the_documented_hash_is_pinned() {
        for (lock, group) in [
            ("orders", "west"),
            ("invoices", "north"),
            ("user:1", "west"),
            ("user:2", "west"),
            ("user:3", "east"),
            ("é日本", "north"),
        ] {
            assert_eq!(chosen(lock, &["east", "north", "west"]), group);
            assert_eq!(chosen(lock, &["west", "east", "north"]), group);
        }
    }

    #[test]
    fn a_new_group_takes_its_share_and_nothing_else_moves() {
        let mut moved = 0;
        for lock in (0..3000).map(|n| format!("lock-{n}")) {
            match chosen(&lock, &["a", "b", "c"]) {
                "c" => moved += 1,
                kept => assert_eq!(kept, chosen(&lock, &["a", "b"])),
            }
        }
        assert!((900..1100).contains(&moved), "{moved}");
    }
}
