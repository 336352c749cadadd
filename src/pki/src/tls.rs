//! TLS for servers. The handshake accepts any client certificate and only proves that the client has its key;
//! [`ClientVerifier`] judges it afterwards, so that a bad one earns a 401 and may still come with a token.

use std::sync::Arc;

use coracle_api::User;
use coracle_api::time::Timestamp;
use parking_lot::RwLock;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{
    CryptoProvider, verify_tls12_signature, verify_tls13_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::certificate::certificates;
use crate::{Credential, Error, version_one};

#[allow(deprecated, reason = "ring has no post-quantum exchange, but builds six times faster than aws-lc")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn tls_error(error: impl std::fmt::Display) -> Error {
    Error::Tls(error.to_string())
}

/// The certificate that a server shows, which can be replaced while it serves.
#[derive(Debug, Default)]
pub struct Presented(RwLock<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Presented {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.read().clone()
    }
}

impl Presented {
    pub fn replace(&self, own: &Credential) -> Result<(), Error> {
        let key = PrivateKeyDer::from_pem_slice(own.key_pem.as_bytes()).map_err(tls_error)?;
        *self.0.write() = Some(CertifiedKey::from_der(own.chain(), key, &provider()).map_err(tls_error)?.into());
        Ok(())
    }

    /// Offers HTTP/2 and HTTP/1.1.
    pub fn server_config(self: &Arc<Self>) -> Result<Arc<ServerConfig>, Error> {
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().map_err(tls_error)?;
        let builder = builder.with_client_cert_verifier(Arc::new(AnyCertificate(provider())));
        let mut config = builder.with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }
}

/// For HTTPS clients, which take rustls' default for the process.
pub fn install_tls_provider() {
    Arc::unwrap_or_clone(provider()).install_default().ok();
}

/// The attribute of a subject that holds the user's UID.
const UID_ATTRIBUTE: &str = "1.3.6.1.4.1.57683.2";

pub struct ClientVerifier {
    chains: Arc<dyn ClientCertVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl ClientVerifier {
    pub fn new(authority_pem: &str) -> Result<Self, Error> {
        let (roots, mut store) = (certificates(authority_pem), RootCertStore::empty());
        store.add_parsable_certificates(roots.clone());
        let chains =
            WebPkiClientVerifier::builder_with_provider(store.into(), provider()).build().map_err(tls_error)?;
        Ok(Self { chains, roots })
    }

    /// The user that a trusted chain names, and when its leaf expires.
    pub fn identify(&self, chain: &[CertificateDer]) -> Option<(User, Timestamp)> {
        let (der, intermediates) = chain.split_first()?;
        let is_trusted = match version_one::parse(der) {
            Some(leaf) => version_one::is_trusted(&leaf, &self.roots),
            None => self.chains.verify_client_cert(der, intermediates, UnixTime::now()).is_ok(),
        };
        let (_, leaf) = X509Certificate::from_der(der).ok().filter(|_| is_trusted)?;
        let subject = leaf.subject();
        // Of several common names Go takes the last, and so does whoever approved the request.
        let name = subject.iter_common_name().last()?.as_str().ok().filter(|name| !name.is_empty())?;
        let groups: Vec<_> = subject.iter_organization().filter_map(|group| group.as_str().ok()).collect();
        let uid = subject.iter_attributes().find(|attribute| attribute.attr_type().to_id_string() == UID_ATTRIBUTE);
        let mut user = User::new(name, &groups);
        user.uid = uid.and_then(|uid| uid.as_str().ok()).unwrap_or_default().to_owned();
        let fingerprint = crate::sha256_hex(der);
        user.extra.insert(User::CREDENTIAL_ID.into(), vec![format!("X509SHA256={fingerprint}")]);
        Some((user, Timestamp::from_second(leaf.validity().not_after.timestamp()).ok()?))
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
        let algorithms = &self.0.signature_verification_algorithms;
        match version_one::parse(certificate) {
            Some(leaf) => version_one::verify_tls12_signature(message, &leaf, signed, algorithms),
            None => verify_tls12_signature(message, certificate, signed, algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.0.signature_verification_algorithms;
        match version_one::parse(certificate) {
            Some(leaf) => {
                verify_tls13_signature_with_raw_key(message, &leaf.public_key().raw.into(), signed, algorithms)
            }
            None => verify_tls13_signature(message, certificate, signed, algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
