//! Any bytes load as usable settings, or are refused in one line.

#![no_main]

use std::io;
use std::path::Path;

use redlock_proxy::config::{self, Pool, Source};
use redlock_proxy::placement::{Member, Placement};
use rustls::pki_types::CertificateDer;

/// Every file holds its own path and every variable its own name, so nothing real is read.
struct Echo;

impl config::Sources for Echo {
    fn file(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(path.as_os_str().as_encoded_bytes().to_vec())
    }

    fn variable(&self, name: &str) -> Option<String> {
        name.starts_with('P').then(|| name.to_owned())
    }

    fn system_roots(&self) -> Vec<CertificateDer<'static>> {
        Vec::new()
    }
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    match config::parse(file, &Echo) {
        Ok(config) => {
            assert!(!config.pools.is_empty());
            config.pools.iter().for_each(|pool| check(pool, file));
            config
                .warnings
                .iter()
                .for_each(|text| assert_one_line(text));
        }
        Err(error) => assert_one_line(&error.to_string()),
    }
});

fn assert_one_line(message: &str) {
    assert!(!message.contains(char::is_control), "{message:?}");
}

fn check(pool: &Pool, key: &[u8]) {
    assert!(
        pool.locks
            .groups
            .iter()
            .all(|group| !group.masters.is_empty())
    );
    assert!(!pool.locks.prefix.starts_with("redlock-proxy:"));
    let servers = match &pool.data.source {
        Source::Cluster(seeds) => return assert!(!seeds.is_empty()),
        Source::Servers(servers) => servers,
    };
    assert!(servers.is_sorted_by(|a, b| (a.name.len(), &a.name) < (b.name.len(), &b.name)));
    let members = servers.iter().enumerate().map(|(index, server)| Member {
        index,
        name: &server.name,
        weight: server.weight,
    });
    let shard = Placement::new(pool.data.scheme, members).locate(key);
    assert_eq!(shard.is_some(), !servers.is_empty());
}
