//! A pool's `users`.

use crate::Verdict;

const PASSWORDS: &str = "passwords: [{password: s3cret}]";

#[test]
fn mistakes_are_refused_with_the_mend_and_show_no_password() {
    for (users, place, words) in [
        ("{}", "users", "is empty"),
        ("{a: {admin: true}}", "users.a", "needs a password"),
        ("{a: {passwords: []}}", "users.a", "needs a password"),
        (
            "{a: {passwords: [s3cret]}}",
            "users.a.passwords",
            "say what each entry is",
        ),
        (
            "{a: {passwords: [{s3cret}]}}",
            "users.a.passwords",
            "unknown key",
        ),
        (
            "{a: {passwords: [{password_sha256: s3cret}]}}",
            "users.a.passwords",
            "64 hex digits",
        ),
        (
            &format!("{{a b: {{{PASSWORDS}}}}}"),
            "users.a b",
            "no space",
        ),
        (
            &format!("{{a: {{locks: x, {PASSWORDS}}}}}"),
            "users.a.locks",
            "must be a list",
        ),
        (
            &format!("{{default: {{{PASSWORDS}}}}}\nredis_auth: x"),
            "users.default",
            "has this user already",
        ),
    ] {
        let verdict = Verdict::of_settings(&format!("users: {users}"));
        verdict.assert_refused(&format!("line 4: main.{place}"), words);
        assert!(!verdict.output.contains("s3cret"), "{}", verdict.output);
    }
}

#[test]
fn a_way_round_a_users_locks_draws_a_warning() {
    let no_scripts = "deny_commands: [eval, evalsha, eval_ro, evalsha_ro, fcall, fcall_ro]";
    for (rights, warning) in [
        ("locks: ['a*']", Some("a script can use keys")),
        (
            &format!("locks: ['a*'], {no_scripts}, allow_commands: [flushdb]"),
            Some("`flushdb` is allowed"),
        ),
        (&format!("locks: ['a*'], {no_scripts}"), None),
        ("locks: ['a*'], data: false", None),
        ("locks: ['*']", None),
    ] {
        let verdict = Verdict::of_settings(&format!("users: {{a: {{{rights}, {PASSWORDS}}}}}"));
        verdict.assert_accepted();
        let output = &verdict.output;
        assert_eq!(
            output.contains(warning.unwrap_or("warning")),
            warning.is_some(),
            "{output}"
        );
    }
}
