//! TLS for servers. The handshake accepts any client certificate and only proves that the client has its key;
//! [`ClientVerifier`] judges it afterwards, so that a bad one earns a 401 and may still come with a token.

use std::sync::Arc;

use coracle_api::User;
use coracle_api::time::Timestamp;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::authority::certificates;
use crate::{Authority, Credential, Error};

#[allow(deprecated, reason = "ring has no post-quantum exchange, but builds six times faster than aws-lc")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn tls_error(error: impl std::fmt::Display) -> Error {
    Error::Tls(error.to_string())
}

/// Offers HTTP/2 and HTTP/1.1.
pub fn server_config(own: &Credential) -> Result<Arc<ServerConfig>, Error> {
    let key = PrivateKeyDer::from_pem_slice(own.key_pem.as_bytes()).map_err(tls_error)?;
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().map_err(tls_error)?;
    let builder = builder.with_client_cert_verifier(Arc::new(AnyCertificate(provider())));
    let mut config = builder.with_single_cert(own.chain(), key).map_err(tls_error)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

pub struct ClientVerifier(Arc<dyn ClientCertVerifier>);

impl ClientVerifier {
    pub fn new(authority: &Authority) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&authority.certificate_pem));
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build().map(Self).map_err(tls_error)
    }

    /// The user that a trusted chain names, and when its leaf expires.
    pub fn identify(&self, chain: &[CertificateDer]) -> Option<(User, Timestamp)> {
        let (leaf, intermediates) = chain.split_first()?;
        self.0.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;
        let (_, leaf) = X509Certificate::from_der(leaf).ok()?;
        let name = leaf.subject().iter_common_name().next()?.as_str().ok()?;
        let groups: Vec<_> = leaf.subject().iter_organization().filter_map(|group| group.as_str().ok()).collect();
        Some((User::new(name, &groups), Timestamp::from_second(leaf.validity().not_after.timestamp()).ok()?))
    }
}

#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ClientCertVerifier for AnyCertificate {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
