//! Pools of one file that use the same servers.

use crate::Verdict;

/// What is said of two pools on one shard, given the rest of their settings.
fn output(first: &str, second: &str) -> String {
    let pool = |port: u16, rest: &str| {
        format!(
            "p{port}: {{listen: '127.0.0.1:{port}', redis: true, servers: ['127.0.0.1:6379:1'], {rest}}}\n"
        )
    };
    let verdict = Verdict::of(pool(1, first) + &pool(2, second));
    verdict.assert_accepted();
    verdict.output
}

#[test]
fn pools_that_would_make_each_other_stale_draw_a_warning() {
    let warns = |first, second| output(first, second).contains("fence_namespace");
    let (a, own_a) = (
        "locks: {prefix: 'a:'}",
        "locks: {prefix: 'a:', fence_namespace: a}",
    );
    assert!(warns(a, "locks: {prefix: 'b:'}"));
    assert!(warns(a, "locks: {prefix: 'b:', fence_namespace: b}"));
    assert!(warns(own_a, "locks: {prefix: 'a:', fence_namespace: b}"));
    assert!(!warns(own_a, "locks: {prefix: 'b:', fence_namespace: b}"));
    assert!(!warns(a, "locks: {prefix: 'b:'}, db: 1"));
    assert!(!warns(a, a));
}

#[test]
fn overlapping_prefixes_on_the_same_servers_draw_a_warning() {
    let warns = |first, second| output(first, second).contains("overlaps");
    let on_master = "locks: {prefix: 'a:b:', masters: ['127.0.0.1:7000']}";
    assert!(warns("locks: {prefix: 'a:'}", "locks: {prefix: 'a:b:'}"));
    assert!(warns(
        on_master,
        "locks: {prefix: '', masters: ['127.0.0.1:7000']}"
    ));
    assert!(!warns(on_master, "locks: {prefix: 'a:'}"));
    assert!(!warns("locks: {prefix: 'a:'}", "locks: {prefix: 'b:'}"));
}

#[test]
fn a_namespace_is_one_plain_word() {
    for word in ["''", "'a:b'", "'a b'"] {
        let verdict = Verdict::of_settings(&format!("locks: {{fence_namespace: {word}}}"));
        verdict.assert_refused("line 4", "1 to 64 letters");
    }
}
