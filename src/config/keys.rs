//! The keys of a pool and of the blocks in it, and what to say of one that is in the wrong place.

use super::field::Keys;

pub const POOL: Keys = Keys {
    advice: advice_in_pool,
    ..Keys::new(&[
        "listen",
        "servers",
        "redis",
        "hash",
        "distribution",
        "hash_tag",
        "timeout",
        "backlog",
        "reuseport",
        "client_connections",
        "tcpkeepalive",
        "redis_auth",
        "redis_db",
        "preconnect",
        "auto_eject_hosts",
        "server_connections",
        "server_retry_timeout",
        "server_failure_limit",
        "locks",
        "allow_commands",
        "deny_commands",
        "cross_shard",
        "read_from",
        "db",
        "cluster",
        "sentinels",
        "slowlog_threshold",
        "users",
        "client_auth",
        "server_auth",
        "sentinel_auth",
        "client_tls",
        "server_tls",
        "sentinel_tls",
    ])
};

fn advice_in_pool(key: &str) -> Option<&'static str> {
    Some(match key {
        "protocol" => "twemproxy never had it: write `redis: true`",
        "database" => "twemproxy never had it: write `db`",
        "password" | "auth" => {
            "write `redis_auth`, `client_auth` or `server_auth`, or indent it further"
        }
        "tls" => "write `client_tls` or `server_tls`, or indent it under `locks`",
        _ if LOCKS.known.contains(&key) => "it belongs under `locks`: indent it there",
        _ => return None,
    })
}

pub const LOCKS: Keys = Keys {
    advice: advice_in_locks,
    ..Keys::new(&[
        "masters",
        "groups",
        "prefix",
        "max_ttl",
        "timeout",
        "clock_drift_factor",
        "retry_count",
        "retry_delay",
        "restart_guard",
        "rejoin",
        "durable",
        "layout",
        "allow_eviction",
        "max_waiters",
        "fence_namespace",
        "adopt",
        "history",
        "log_events",
        "auth",
        "tls",
    ])
};

fn advice_in_locks(key: &str) -> Option<&'static str> {
    match key {
        "servers" => Some("write `masters` for lock masters, or indent it less for shards"),
        "redis_auth" | "password" => Some("write `auth: {password: ...}`"),
        _ => POOL
            .known
            .contains(&key)
            .then_some("it belongs to the pool: indent it less"),
    }
}

pub const HISTORY: Keys = Keys::new(&["server", "keep", "max_size", "name", "auth", "tls"]);
pub const USER: Keys = Keys::new(&[
    "passwords",
    "locks",
    "max_hold",
    "data",
    "admin",
    "allow_commands",
    "deny_commands",
]);
pub const PASSWORD: Keys = Keys::new(&[
    "password",
    "password_env",
    "password_file",
    "password_sha256",
]);
pub const CREDENTIALS: Keys = Keys::new(&["user", "password", "password_env", "password_file"]);
pub const CLIENT_TLS: Keys = Keys::new(&["cert_file", "key_file", "client_ca_file"]);
pub const SERVER_TLS: Keys =
    Keys::new(&["ca_file", "cert_file", "key_file", "server_name", "verify"]);

/// Whether any block takes this key.
pub fn is_setting(key: &str) -> bool {
    let blocks = [
        POOL,
        LOCKS,
        HISTORY,
        USER,
        PASSWORD,
        CREDENTIALS,
        CLIENT_TLS,
        SERVER_TLS,
    ];
    key == "<<" || blocks.iter().any(|keys| keys.known.contains(&key))
}
