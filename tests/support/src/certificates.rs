//! Throwaway TLS certificates.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::client::WantsClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use tempfile::TempDir;

/// A new authority, with a server and a client certificate. The fields are paths of PEM files.
pub struct Certificates {
    pub ca: String,
    pub server_cert: String,
    pub server_key: String,
    pub client_cert: String,
    pub client_key: String,
    _folder: TempDir,
}

impl Certificates {
    /// The server's certificate is for `localhost` and `127.0.0.1`.
    pub fn generate() -> Self {
        Self::for_names(&["localhost", "127.0.0.1"])
    }

    pub fn for_names(server_names: &[&str]) -> Self {
        let folder = TempDir::new().expect("create a folder for certificates");
        let write = |name: &str, pem: String| {
            let path = folder.path().join(name);
            fs::write(&path, pem).expect("write a PEM file");
            path.display().to_string()
        };
        let mut authority = subject("test authority", &[]);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, new_key()).expect("sign the CA");
        let issue = |role: &str, names: &[&str]| {
            let key = new_key();
            let cert = subject(role, names).signed_by(&key, &authority);
            (
                write(&format!("{role}.crt"), cert.expect("sign").pem()),
                write(&format!("{role}.key"), key.serialize_pem()),
            )
        };
        let (server_cert, server_key) = issue("server", server_names);
        let (client_cert, client_key) = issue("client", &["client"]);
        Self {
            ca: write("ca.crt", authority.pem()),
            server_cert,
            server_key,
            client_cert,
            client_key,
            _folder: folder,
        }
    }

    /// A `client_tls` block that shows the server's certificate and demands the client's.
    pub fn inbound_block(&self) -> String {
        let (cert, key, ca) = (&self.server_cert, &self.server_key, &self.ca);
        format!("{{cert_file: {cert}, key_file: {key}, client_ca_file: {ca}}}")
    }

    /// A `server_tls` or `locks.tls` block that shows the client's certificate.
    pub fn outbound_block(&self) -> String {
        let (cert, key, ca) = (&self.client_cert, &self.client_key, &self.ca);
        format!("{{ca_file: {ca}, cert_file: {cert}, key_file: {key}}}")
    }

    /// The server's certificate is its own authority, and is as `adjust` leaves it.
    pub fn self_signed(adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let (files, key) = (Self::generate(), new_key());
        let mut params = subject("server", &["localhost", "127.0.0.1"]);
        adjust(&mut params);
        let cert = params.self_signed(&key).expect("sign").pem();
        for (path, pem) in [
            (&files.ca, &cert),
            (&files.server_cert, &cert),
            (&files.server_key, &key.serialize_pem()),
        ] {
            fs::write(path, pem).expect("write a PEM file");
        }
        files
    }

    /// For a client that trusts this authority and shows no certificate.
    pub fn anonymous_client(&self) -> ClientConfig {
        self.trusting().with_no_client_auth()
    }

    /// For a client that trusts this authority and shows its certificate.
    pub fn certified_client(&self) -> ClientConfig {
        let cert = CertificateDer::from_pem_file(&self.client_cert).expect("read the certificate");
        let key = PrivateKeyDer::from_pem_file(&self.client_key).expect("read the key");
        let config = self.trusting().with_client_auth_cert(vec![cert], key);
        config.expect("a matching key")
    }

    fn trusting(&self) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        let mut roots = RootCertStore::empty();
        let ca = CertificateDer::from_pem_file(&self.ca).expect("read the CA");
        roots.add(ca).expect("a valid CA");
        #[allow(deprecated, reason = "tests need no post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .expect("the default TLS versions")
            .with_root_certificates(roots)
    }
}

fn subject(common_name: &str, names: &[&str]) -> CertificateParams {
    let names: Vec<String> = names.iter().map(|name| (*name).to_owned()).collect();
    let mut params = CertificateParams::new(names).expect("valid names");
    let subject = &mut params.distinguished_name;
    subject.push(DnType::CommonName, common_name);
    params
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("generate a key")
}
