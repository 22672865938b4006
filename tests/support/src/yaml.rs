//! Pieces of a config file. Each ends in a newline, so they join with `+` or `format!`.

use std::fmt::Display;

/// A whole pool: its name, `listen`, `redis: true`, then `body`, which is not indented.
pub fn pool(name: &str, listen: impl Display, body: &str) -> String {
    section(name, &format!("listen: {listen}\nredis: true\n{body}"))
}

/// `key:` with one item a line, as for `cluster` and `sentinels`.
pub fn list(key: &str, items: impl IntoIterator<Item: Display>) -> String {
    let lines: String = items.into_iter().map(|i| format!("- {i}\n")).collect();
    section(key, &lines)
}

/// `servers:`, each of weight 1, named `shard-0`, `shard-1` and so on.
pub fn servers(shards: impl IntoIterator<Item: Display>) -> String {
    let numbered = shards.into_iter().enumerate();
    list("servers", numbered.map(|(i, s)| format!("{s}:1 shard-{i}")))
}

/// `locks:` with these masters, and settings such as `"max_ttl: 2000"`.
pub fn locks(masters: impl IntoIterator<Item: Display>, settings: &[&str]) -> String {
    section("locks", &(list("masters", masters) + &settings.join("\n")))
}

/// `locks:` with these named groups of masters, and settings such as `"max_ttl: 2000"`.
pub fn lock_groups(groups: &[(&str, &[impl Display])], settings: &[&str]) -> String {
    let groups: String = groups.iter().map(|(name, of)| list(name, *of)).collect();
    let body = section("groups", &groups) + &settings.join("\n");
    section("locks", &body)
}

fn section(key: &str, body: &str) -> String {
    let indented: String = body.lines().map(|line| format!("  {line}\n")).collect();
    format!("{key}:\n{indented}")
}
