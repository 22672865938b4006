//! Files as people write them give the same result as clean ones.

use super::*;

const CLEAN: &str = "\
main:
  listen: 127.0.0.1:22121
  redis: true
  hash: fnv1a_32
  timeout: 400
  preconnect: false
  servers:
    - ::1:6379:1
    - h:6379:1 é
";

#[test]
fn encodings_and_line_ends_make_no_difference() {
    let clean = config(CLEAN);
    for text in [CLEAN.to_owned(), format!("\u{feff}{CLEAN}")] {
        for text in ["\n", "\r\n", "\r"].map(|end| text.replace('\n', end)) {
            assert_eq!(config(&text), clean);
            for unit in [u16::to_le_bytes, u16::to_be_bytes] {
                assert_eq!(
                    config(text.encode_utf16().flat_map(unit).collect::<Vec<u8>>()),
                    clean
                );
            }
        }
    }
}

#[test]
fn spellings_make_no_difference() {
    for (plain, spelled) in [
        ("main:", "---\nmain:"),
        ("main:", "%YAML 1.1\n--- # pools\n'main':"),
        ("é\n", "é\n...\n"),
        ("é\n", "é"),
        ("é\n", "é # note\n   "),
        ("    - ", "   - "),
        ("    - ", "  - "),
        ("400", "\"400\""),
        ("400", "0400"),
        ("400", "!!str 400"),
        (": 400", ":\t400"),
        ("true", "True"),
        ("true", "yes"),
        ("true", "\"true\""),
        ("false", "OFF"),
        ("fnv1a_32", "FNV1A_32"),
        ("h:6379:1", "h:6379"),
        ("::1:6379:1", "\"[::1]:6379:1\""),
    ] {
        assert!(CLEAN.contains(plain));
        assert_eq!(
            config(CLEAN.replace(plain, spelled)),
            config(CLEAN),
            "{spelled}"
        );
    }
}

#[test]
fn json_is_yaml_too() {
    let json = r#"{"main":{"listen":"127.0.0.1:22121","redis":true,"hash":"fnv1a_32","timeout":400,
        "servers":["::1:6379:1","h:6379:1 \u00e9"]}}"#;
    assert_eq!(config(json), config(CLEAN));
}

#[test]
fn own_keys_win_over_merged_ones_and_templates_are_not_pools() {
    let merged = "
base: &base {redis: true, timeout: 1, hash: md5}
shards: &shards ['::1:6379:1', h:6379:1 é]
x-more:
  tuned: &tuned {<<: *base, hash: fnv1a_32}
main:
  timeout: 400
  <<: [*tuned, *base]
  listen: 127.0.0.1:22121
  servers: *shards
";
    assert_eq!(config(merged), config(CLEAN));
}

#[test]
fn a_pool_can_be_the_template_of_another() {
    let file = CLEAN.replace("main:", "main: &main") + "other:\n  <<: *main\n  listen: h:1\n";
    let pools = config(file).pools;
    assert_eq!((&*pools[0].name, &*pools[1].name), ("main", "other"));
    assert_eq!(pools[0].data, pools[1].data);
}

#[test]
fn passwords_stay_as_they_were_typed() {
    let huge = "9".repeat(60);
    for password in [
        "007", "1.10", "1e3", "0x1F", "+1", "-0", "true", "No", ".inf", "a#b", "a&b", &huge,
    ] {
        let config = config(format!("{CLEAN}  redis_auth: {password}\n"));
        assert_eq!(
            login(&config.pools[0].client_credentials),
            Some(format!(":{password}"))
        );
    }
    for password in ["null", "~", "&a b", "!a", " a "] {
        let pool = pool_with(&format!("servers: [a:1], redis_auth: '{password}'"));
        assert_eq!(
            login(&pool.client_credentials),
            Some(format!(":{password}"))
        );
    }
}
