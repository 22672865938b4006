use crate::Verdict;

#[test]
fn a_password_that_yaml_would_change_is_refused() {
    for password in [
        "",
        "null",
        "~",
        "#abc",
        "''",
        "&abc",
        "&abc def",
        "*abc",
        "!abc",
        "!abc def",
        "!!binary YQ==",
        "[abc]",
        "{abc}",
        "|\n    abc\n",
    ] {
        Verdict::of_settings(&format!("redis_auth: {password}"))
            .assert_refused("line 4: ", "redis_auth: ");
        Verdict::of_settings(&format!("server_auth:\n  password: {password}"))
            .assert_refused("line 5: ", "password: ");
    }
}

#[test]
fn a_password_that_cannot_be_found_is_refused() {
    for (block, key, words) in [
        ("{user: a}", "", "exactly one of"),
        ("{password: a, password_env: B}", "", "exactly one of"),
        (
            "{password_env: NO_SUCH_VARIABLE}",
            ".password_env",
            "NO_SUCH_VARIABLE",
        ),
        (
            "{password_file: absent}",
            ".password_file",
            "/absent: No such file",
        ),
        ("{password_file: /dev/null}", ".password_file", "empty"),
        ("{password_file: proxy.yml}", ".password_file", "line break"),
    ] {
        Verdict::of_settings(&format!("client_auth: {block}"))
            .assert_refused(&format!("line 4: main.client_auth{key}: "), words);
    }
}

#[test]
fn no_slip_puts_a_password_in_an_error() {
    for settings in [
        "redis_auth:hunter2",
        "redis_auth hunter2",
        "redis_auth:hunter2: x",
        "redis_auth: !hunter2",
        "redis_auth: !!int hunter2",
        "redis_auth: *hunter2",
        "redis_auth: &hunter2",
        "redis_auth: \"hunter2",
        "redis_auth: {hunter2}",
        "redis_auth: hunter2: x",
        "hash: md5\n  redis_auth:hunter2",
        "client_auth: hunter2",
        "client_auth: {password:hunter2}",
        "client_auth: {password: a,hunter2}",
        "client_auth: {password_env: hunter2}",
        "client_tls: {cert_file: '-----BEGIN hunter2', key_file: x}",
        "servers: redis://:hunter2@h",
        "servers: ['redis://:hunter2@h:x']",
        "servers: ['redis://:hunter2@h', 'redis://:hunter2@h']",
        "servers: ['redis://hunter2@h']",
        "servers: ['redis://u:1/hunter2@h']",
        "servers: ['redis://u:1#hunter2@h']",
        "servers: ['redis://u:1 hunter2@h']",
        "servers: ['redis://h?password=hunter2']",
        "servers: ['u:hunter2@h:1']",
        "servers: ['h:1 redis://:hunter2@h']",
        "servers: ['redis://:hunter2@h']\nsentinels: [a:1]",
        "locks: {masters: ['redis://:hunter2@h a', 'redis://:hunter2@h b']}",
        "locks: {groups: {'redis://:hunter2@h'}}",
    ] {
        let verdict = Verdict::of_settings(settings);
        verdict.assert_refused("line ", "");
        assert!(
            !verdict.output.contains("hunter2"),
            "{settings}\n{}",
            verdict.output
        );
    }
}
