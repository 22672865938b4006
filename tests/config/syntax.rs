//! Files that are not the YAML that their authors meant.

use tempfile::TempDir;

use crate::{HEAD, SERVERS, Verdict};

#[test]
fn a_syntax_error_has_a_line_and_a_mend() {
    for (lines, place, words) in [
        ("\ttimeout: 1", "line 4: timeout: ", "not tabs"),
        (
            "    timeout: 1",
            "line 4: timeout: ",
            "check the indentation",
        ),
        (
            "  timeout:1",
            "line 4: timeout: ",
            "a space after the colon",
        ),
        ("  hash_tag: \"{}", "line 4: hash_tag: ", "close the quote"),
        (
            "  cluster:\n  - [::1]:6379",
            "line 5: ",
            "IPv6 address in quotes",
        ),
        (
            "  locks:\n    prefix: lock:",
            "line 5: prefix: ",
            "ends in `:`",
        ),
        ("  timeout: *slow", "line 4: timeout: ", "define the anchor"),
        (
            "  timeout: 1\u{7}",
            "line 4: timeout: ",
            "invisible character",
        ),
        ("  timeout:\u{a0}1", "line 4: timeout: ", "no-break space"),
        (
            "  locks:\n    max_ttl:\u{a0}99\n    timeout: 1",
            "line 5: max_ttl: ",
            "no-break space",
        ),
        ("```", "line 4: ", "Markdown"),
        ("  <<: text", "line 4: <<: ", "only maps"),
        ("  [a]: b", "line 4: ", "where text must"),
        ("---\nother:", "line 4: ", "second YAML document"),
    ] {
        Verdict::of(format!("{HEAD}{lines}\n{SERVERS}")).assert_refused(place, words);
    }
}

#[test]
fn line_numbers_survive_windows() {
    let file = format!("\u{feff}{HEAD}  # é\n  hash: x\n{SERVERS}").replace('\n', "\r\n");
    Verdict::of(&file).assert_refused("line 5: main.hash: ", "`x`");
    let utf16: Vec<u8> = file.encode_utf16().flat_map(u16::to_le_bytes).collect();
    Verdict::of(utf16).assert_refused("line 5: main.hash: ", "`x`");
}

#[test]
fn another_encoding_is_not_guessed_at() {
    let latin1 = [HEAD.as_bytes(), b"  servers: [h:1:1 caf\xe9]\n"].concat();
    Verdict::of(latin1).assert_refused("line 4: ", "save the file as UTF-8");
}

/// `serde_yaml` alone would give `timeout` the value of `&b`.
#[test]
fn an_anchor_cannot_be_defined_twice() {
    Verdict::of_settings("backlog: &a 1\ndb: &a 2\ntimeout: *a\nserver_connections: &b 3")
        .assert_refused("line 5: db: ", "already defined");
}

#[test]
fn a_bloated_file_is_refused() {
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9));
    let laughs = "l0: &l0 ha\n".to_owned() + &(1..20).map(level).collect::<String>();
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(8000), "*a,".repeat(5000));
    for (file, words) in [
        (laughs, "aliases expand"),
        (wide, "aliases expand"),
        ("a: &a [*a]".into(), "nested too deeply"),
        ("[".repeat(1_000_000), "nested too deeply"),
        ("- ".repeat(5_000), "nested too deeply"),
        (format!("a: {}", "1".repeat(9000)), "longer than 8 KiB"),
        ("#".repeat(2 << 20), "limit of 1 MiB"),
    ] {
        Verdict::of(file).assert_refused("", words);
    }
}

#[test]
fn a_large_fleet_fits() {
    let shards = (0..500).map(|n| format!("  - redis-{n}.example.com:6379:1 shard-{n}\n"));
    let pools =
        (1..=100).map(|n| format!("p{n}: {{listen: 'h:{n}', redis: true, servers: *all}}\n"));
    Verdict::of("all: &all\n".to_owned() + &shards.chain(pools).collect::<String>())
        .assert_accepted();
}

#[test]
fn a_missing_file_is_named() {
    let folder = TempDir::new().unwrap();
    Verdict::of_path(&folder.path().join("proxy.yml"))
        .assert_refused("cannot read", "No such file");
}
