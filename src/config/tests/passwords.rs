//! However YAML misreads a password that is not in quotes, no word of it reaches a message.

use super::*;

const PLACES: [&str; 10] = [
    "main:\n  listen: h:1\n  redis_auth: @@\n  redis: true\n  servers: [a:1]",
    "main:\n  listen: h:1\n  redis_auth:\n    @@\n  redis: true\n  servers: [a:1]",
    "main:\n  listen: h:1\n  locks:\n    masters: [a:1]\n    auth:\n      password: @@",
    "main:\n  listen: h:1\n  locks: {masters: [a:1], auth: {password: @@}}",
    "main: {listen: h:1, redis_auth: @@, redis: true, servers: [a:1]}",
    "main:\n  listen: h:1\n  redis: true\n  servers:\n    - redis://u:@@@a:1",
    "main:\n  listen: h:1\n  redis: true\n  servers: [redis://u:@@@a:1]",
    // Indented too little.
    "main:\n  listen: h:1\n  redis: true\n  servers: [a:1]\nredis_auth: @@",
    "main:\n  listen: h:1\n  redis: true\n  servers: [a:1]\npassword: @@",
    "main:\n  listen: h:1\n  redis: true\n  servers: [a:1]\nclient_auth: {password: @@}",
];

#[test]
fn no_mix_of_symbols_shows_a_word_of_a_password() {
    let ends = [("", ""), ("{", "}"), ("{", ""), ("[{", "}]"), ("? ", "")];
    let joints = [
        ": ", ":", ",", ", ", ": !", ": &", ": *", ": \"", ": [", ": {", "}", ": !!int ",
    ];
    let sources = Fixtures::new();
    let mut refused = 0;
    for place in PLACES {
        for (open, close) in ends {
            for (first, second) in joints.iter().flat_map(|a| joints.map(|b| (a, b))) {
                let password = format!("{open}hunter2{first}hunter2{second}hunter2{close}");
                let file = place.replacen("@@", &password, 1);
                let said = match parse(file.as_bytes(), &sources) {
                    Ok(config) => config.warnings.concat(),
                    Err(error) => {
                        refused += 1;
                        error.to_string()
                    }
                };
                assert!(!said.contains("hunter2"), "{file}\n{said}");
            }
        }
    }
    assert!(refused > 5_000, "only {refused} were refused");
}

#[test]
fn a_placeholder_stays_as_it_is_and_draws_a_warning() {
    for password in ["${PW}", "a${pw:-x}", "$PW", "$(PW)", "%PW%", "{{.pw}}"] {
        for (settings, place) in [
            ("servers: [a:1], redis_auth: '@@'", "main.redis_auth"),
            (
                "servers: [a:1], server_auth: {password: '@@'}",
                "main.server_auth.password",
            ),
            ("servers: ['redis://:@@@a:1']", "main.servers"),
        ] {
            let config = config(file_with(&settings.replacen("@@", password, 1)));
            let credentials = &shards(&config.pools[0])[0].endpoint.credentials;
            assert_eq!(login(credentials), Some(format!(":{password}")));
            let [warning] = &config.warnings[..] else {
                panic!("{password}: {:?}", config.warnings);
            };
            assert!(warning.contains(&format!("{place}: looks like a variable")));
            assert!(warning.contains("password_env") && !warning.contains(password));
        }
    }
}

#[test]
fn a_password_that_merely_has_symbols_draws_none() {
    for password in ["pa$$word", "$2y$10$N9qo", "$ecret", "100%", "{a}", "%C3%A9"] {
        let settings = format!("servers: [a:1], redis_auth: '{password}'");
        assert_eq!(config(file_with(&settings)).warnings, [""; 0]);
    }
}
