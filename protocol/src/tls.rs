//! Sets up TLS: certificates for clients and other servers, and the keys by which a gateway knows its engines.
//!
//! An engine's key is derived from the deployment's secret and the engine's id, so it needs no certificate.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, ConfigSide, DigitallySignedStruct, RootCertStore,
    ServerConfig, SignatureScheme, WantsVerifier, WantsVersions,
};
use tokio_rustls::TlsAcceptor;

use crate::{Error, ErrorKind, Result, Secret, User};

/// What comes before the 32 bytes of an Ed25519 key in PKCS #8.
const ED25519_HEADER: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// TLS 1.2 and 1.3, with the library's choice of ciphers.
fn begun<S: ConfigSide>(
    new: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
) -> ConfigBuilder<S, WantsVerifier> {
    new(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the provider has both")
}

fn unusable(file: &Path, cause: impl Display) -> Error {
    ErrorKind::Invalid.error(format!("cannot use {} for TLS: {cause}", file.display()))
}

/// Reads a PEM file without its byte-order marks. One would hide the section that follows it, also where files were
/// joined into a chain.
pub fn read_pem(file: &Path) -> Result<String> {
    let bytes = std::fs::read(file).map_err(|cause| unusable(file, cause))?;
    Ok(String::from_utf8_lossy(&bytes).replace('\u{feff}', ""))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(read_pem(file)?.as_bytes())
        .collect::<std::result::Result<Vec<_>, _>>()
    {
        Ok(none) if none.is_empty() => Err(unusable(file, "it holds no certificate in PEM")),
        found => found.map_err(|cause| unusable(file, cause)),
    }
}

pub(crate) fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = certificates(certificate)?;
    let private = PrivateKeyDer::from_pem_slice(read_pem(key)?.as_bytes()).map_err(|cause| {
        unusable(key, format!("expected a private key in PEM, without a passphrase: {cause}"))
    })?;
    let config =
        begun(ServerConfig::builder_with_provider).with_no_client_auth().with_single_cert(chain, private);
    Ok(Arc::new(config.map_err(|cause| unusable(key, cause))?).into())
}

fn engine_key(secret: &Secret, engine_id: &str) -> Result<CertifiedKey> {
    let seed = secret.sign(&format!("key of {engine_id}"), &User::operator());
    let key = aws_lc_rs::sign::any_eddsa_type(&[&ED25519_HEADER[..], &seed].concat().into());
    let key = key.map_err(|cause| ErrorKind::Internal.error(cause.to_string()))?;
    Ok(CertifiedKey::new(Vec::from_iter(key.public_key().map(|public| public.to_vec().into())), key))
}

pub(crate) fn engine_acceptor(secret: &Secret, engine_id: &str) -> Result<TlsAcceptor> {
    let key = AlwaysResolvesServerRawPublicKeys::new(engine_key(secret, engine_id)?.into());
    Ok(Arc::new(
        begun(ServerConfig::builder_with_provider).with_no_client_auth().with_cert_resolver(Arc::new(key)),
    )
    .into())
}

pub(crate) fn host_in(address: &str) -> Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    ServerName::try_from(host.to_owned())
        .map_err(|cause| ErrorKind::Invalid.error(format!("{host}: {cause}")))
}

/// Which servers a client believes.
#[derive(Clone)]
pub struct Trust(pub Arc<ClientConfig>);

impl Trust {
    /// Trusts the authorities of a PEM file, or else the system's.
    pub fn in_authorities(file: Option<&Path>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        match file {
            Some(file) => certificates(file)?
                .into_iter()
                .try_for_each(|it| roots.add(it).map_err(|cause| unusable(file, cause)))?,
            None => drop(roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)),
        }
        Ok(Self(
            begun(ClientConfig::builder_with_provider)
                .with_root_certificates(roots)
                .with_no_client_auth()
                .into(),
        ))
    }

    pub(crate) fn in_engine(secret: &Secret, engine_id: &str) -> Result<Self> {
        let verifier = Arc::new(KnownKey(engine_key(secret, engine_id)?.cert));
        let builder = begun(ClientConfig::builder_with_provider).dangerous();
        Ok(Self(builder.with_custom_certificate_verifier(verifier).with_no_client_auth().into()))
    }
}

#[derive(Debug)]
struct KnownKey(Vec<CertificateDer<'static>>);

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for KnownKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        let is_known = self.0.iter().any(|known| known[..] == key[..]);
        is_known.then(ServerCertVerified::assertion).ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &key[..].into(), signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

/// Installs the process's crypto provider. Libraries that use it would otherwise find two compiled in, and panic.
pub fn install_provider() {
    let _ = aws_lc_rs::default_provider().install_default();
}
