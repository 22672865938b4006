//! What files mean. What is refused, and in which words, is tested in `tests/config`.

mod meaning;
mod passwords;
mod spelling;
mod urls;

use std::io;
use std::path::Path;

use rustls::pki_types::CertificateDer;

use super::*;

/// One self-signed certificate, as `cert.pem`, `key.pem` and the only system root.
struct Fixtures(rcgen::CertifiedKey<rcgen::KeyPair>);

impl Fixtures {
    fn new() -> Self {
        Self(rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap())
    }
}

impl Sources for Fixtures {
    fn file(&self, path: &Path) -> io::Result<Vec<u8>> {
        match path.to_str() {
            Some("cert.pem") => Ok(self.0.cert.pem().into()),
            Some("key.pem") => Ok(self.0.signing_key.serialize_pem().into()),
            Some("password.txt") => Ok("\u{feff}from file \r\n".into()),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn variable(&self, name: &str) -> Option<String> {
        (name == "PASSWORD").then(|| "from env".to_owned())
    }

    fn system_roots(&self) -> Vec<CertificateDer<'static>> {
        vec![self.0.cert.der().clone()]
    }
}

fn config(file: impl AsRef<[u8]>) -> Config {
    parse(file.as_ref(), &Fixtures::new()).unwrap_or_else(|error| panic!("{error}"))
}

fn file_with(settings: &str) -> String {
    format!("main: {{listen: 'localhost:1', redis: true, {settings}}}")
}

/// The pool with these settings, in YAML's flow style.
fn pool_with(settings: &str) -> Pool {
    Pool::clone(&config(file_with(settings)).pools[0])
}

fn shards(pool: &Pool) -> &[Server] {
    match &pool.data.source {
        Source::Servers(servers) => servers,
        Source::Cluster(_) => panic!("a cluster has no listed shards"),
    }
}

/// `user:password`, with no user for the default one.
fn login(credentials: &Option<Credentials>) -> Option<String> {
    let Credentials { user, password } = credentials.as_ref()?;
    Some(format!(
        "{}:{}",
        user.as_deref().unwrap_or(""),
        password.expose()
    ))
}
