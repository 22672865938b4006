//! TLS blocks. Certificates are read and checked here, so that a bad one stops the load.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig,
    SignatureScheme,
};
use sha1::{Digest, Sha1};

use super::error::{ConfigError, Result};
use super::field::{Field, Section};
use super::model::Tls;
use super::{Context, credentials, encoding, keys};

/// TLS towards servers.
pub struct Outbound {
    pub config: Tls<ClientConfig>,
    pub server_name: Option<String>,
}

/// `client_tls`.
pub fn inbound(block: &Field, context: &mut Context) -> Result<Tls<ServerConfig>> {
    let section = block.section(&keys::CLIENT_TLS)?;
    let mut loader = Loader::new(block, context);
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| unusable(block, error))?;
    let builder = match section.read("client_ca_file", |field| loader.roots(field))? {
        Some(roots) => {
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
            builder.with_client_cert_verifier(
                verifier.build().map_err(|error| unusable(block, error))?,
            )
        }
        None => builder.with_no_client_auth(),
    };
    let (chain, key) = loader.identity(&section)?.ok_or_else(|| {
        block.error("the proxy needs a certificate to show; add `cert_file` and `key_file`")
    })?;
    let warning = out_of_date(&chain);
    let config = loader.finish(builder.with_single_cert(chain, key))?;
    if let Some(warning) = warning {
        context.warn(block, warning);
    }
    Ok(config)
}

/// `server_tls`, `sentinel_tls` or `locks.tls`. A key with no value is refused: it could mean on or off.
pub fn outbound(block: &Field, context: &mut Context) -> Result<Outbound> {
    if !block.is_map() {
        return Err(block.error("must be a map; write `{}` for TLS with the system's roots, or remove the key for no TLS"));
    }
    let section = block.section(&keys::SERVER_TLS)?;
    let verify = section.read("verify", Field::boolean)?.unwrap_or(true);
    if !verify {
        context.warn(block, "certificates are not verified, so anyone on the path can pose as these servers; set `ca_file` and remove `verify: false`");
    }
    let mut loader = Loader::new(block, context);
    let roots = match section.read("ca_file", |field| loader.roots(field))? {
        _ if !verify => None,
        Some(roots) => Some(roots),
        None => Some(loader.system_roots()?),
    };
    let identity = loader.identity(&section)?;
    let warning = identity.as_ref().and_then(|(chain, _)| out_of_date(chain));
    let config = loader.client(roots, identity)?;
    if let Some(warning) = warning {
        context.warn(block, warning);
    }
    Ok(Outbound {
        config,
        server_name: section.read("server_name", server_name)?,
    })
}

/// Verified against the system's roots.
pub fn default_outbound(field: &Field, context: &Context) -> Result<Outbound> {
    let mut loader = Loader::new(field, context);
    let roots = loader.system_roots()?;
    Ok(Outbound {
        config: loader.client(Some(roots), None)?,
        server_name: None,
    })
}

/// Only for a warning: a proxy that would not start would also fail the peers that do not check.
fn out_of_date(chain: &[CertificateDer]) -> Option<&'static str> {
    let own = ParsedCertificate::try_from(chain.first()?).ok()?;
    // With no roots this always fails, but it looks at the dates first.
    let (roots, now) = (RootCertStore::empty(), UnixTime::now());
    match verify_server_cert_signed_by_trust_anchor(&own, &roots, &[], now, &[]) {
        Err(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext { .. })) => Some(
            "the certificate in `cert_file` has expired, so peers will refuse it; renew it, and reload",
        ),
        Err(rustls::Error::InvalidCertificate(CertificateError::NotValidYetContext { .. })) => {
            Some(
                "the certificate in `cert_file` is not valid yet, so peers will refuse it; check its dates and this machine's clock",
            )
        }
        _ => None,
    }
}

fn server_name(field: &Field) -> Result<String> {
    let name = field.text()?;
    match ServerName::try_from(name) {
        Ok(_) => Ok(name.to_owned()),
        Err(_) => Err(field.expected("write a host name or an IP address, with no port")),
    }
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn unusable(field: &Field, error: impl std::fmt::Display) -> ConfigError {
    field.error(format!(
        "the certificate or key cannot be used ({error}); give X.509 v3 certificates, the proxy's own first, and the key that belongs to it"
    ))
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// Reads one block's files, and keeps a digest of all that went into it.
struct Loader<'a> {
    block: &'a Field<'a>,
    context: &'a Context<'a>,
    digest: Sha1,
}

impl<'a> Loader<'a> {
    fn new(block: &'a Field<'a>, context: &'a Context<'a>) -> Self {
        let digest = Sha1::new();
        Self {
            block,
            context,
            digest,
        }
    }

    /// The PEM reader's own errors quote the file, so they are never shown.
    fn pem(&mut self, field: &Field) -> Result<Vec<u8>> {
        let bytes = credentials::read_file(field, self.context)?;
        self.digest.update(&bytes);
        Ok(encoding::decode(&bytes).map_or(bytes, String::into_bytes))
    }

    fn certificates(&mut self, field: &Field) -> Result<Vec<CertificateDer<'static>>> {
        let pem = self.pem(field)?;
        match CertificateDer::pem_slice_iter(&pem).collect::<std::result::Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => Err(field.error(
                "the file holds no certificate; give a PEM file, with `BEGIN CERTIFICATE` in it",
            )),
        }
    }

    fn roots(&mut self, field: &Field) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates(field)? {
            roots
                .add(certificate)
                .map_err(|error| unusable(field, error))?;
        }
        Ok(roots)
    }

    fn system_roots(&mut self) -> Result<RootCertStore> {
        let certificates = self.context.sources.system_roots();
        certificates.iter().for_each(|der| self.digest.update(der));
        let mut roots = RootCertStore::empty();
        match roots.add_parsable_certificates(certificates) {
            (0, _) => Err(self.block.error(
                "this system has no root certificates; install ca-certificates, or set `ca_file`",
            )),
            _ => Ok(roots),
        }
    }

    fn identity(&mut self, section: &Section) -> Result<Option<Identity>> {
        let (cert_file, key_file) = match (section.get("cert_file"), section.get("key_file")) {
            (None, None) => return Ok(None),
            (Some(cert_file), Some(key_file)) => (cert_file, key_file),
            _ => {
                return Err(self
                    .block
                    .error("`cert_file` and `key_file` go together; give both"));
            }
        };
        let chain = self.certificates(cert_file)?;
        let key = PrivateKeyDer::from_pem_slice(&self.pem(key_file)?).map_err(|_| {
            key_file.error("no private key could be read; give a PEM file with no passphrase")
        })?;
        Ok(Some((chain, key)))
    }

    /// With no `roots`, any certificate passes.
    fn client(
        mut self,
        roots: Option<RootCertStore>,
        identity: Option<Identity>,
    ) -> Result<Tls<ClientConfig>> {
        self.digest.update([u8::from(roots.is_some())]);
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable(self.block, error))?;
        let builder = match roots {
            Some(roots) => builder.with_root_certificates(roots),
            None => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyCertificate(provider()))),
        };
        self.finish(match identity {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key),
            None => Ok(builder.with_no_client_auth()),
        })
    }

    fn finish<C>(self, config: std::result::Result<C, rustls::Error>) -> Result<Tls<C>> {
        Ok(Tls {
            config: Arc::new(config.map_err(|error| unusable(self.block, error))?),
            digest: self.digest.finalize().into(),
        })
    }
}

/// `verify: false`. rustls reads keys only from X.509 v3 certificates, so with an older one the
/// handshake's signature goes unchecked. That weakens nothing: an impostor could show its own key.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        if ParsedCertificate::try_from(certificate).is_err() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let algorithms = &self.0.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        if ParsedCertificate::try_from(certificate).is_err() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let algorithms = &self.0.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
