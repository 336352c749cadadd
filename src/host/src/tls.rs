//! TLS towards servers that users run, judged as Go's clients judge them.

use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

pub enum Trust<'a> {
    Anyone,
    /// The machine's authorities, and those in this PEM text if there is one.
    Authorities(Option<&'a [u8]>),
    /// Those in this PEM text alone.
    Only(&'a [u8]),
}

/// `identity` is a certificate chain and its key, in PEM. No protocol is offered by ALPN.
pub fn client_config(trust: Trust, identity: Option<(&[u8], &[u8])>) -> anyhow::Result<ClientConfig> {
    let provider = CryptoProvider::get_default().context("TLS is not set up")?.clone();
    let mut verifier = Verifier { roots: None, given: vec![], algorithms: provider.signature_verification_algorithms };
    let (extra, machine) = match trust {
        Trust::Anyone => (None, None),
        Trust::Authorities(extra) => (extra, Some(rustls_native_certs::load_native_certs().certs)),
        Trust::Only(given) => (Some(given), Some(Vec::new())),
    };
    if let Some(machine) = machine {
        verifier.given = extra.map(certificates).transpose().context("the authority is unusable")?.unwrap_or_default();
        let all = machine.into_iter().chain(verifier.given.clone());
        verifier.roots.insert(RootCertStore::empty()).add_parsable_certificates(all);
    }
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some((chain, key)) = identity else { return Ok(builder.with_no_client_auth()) };
    let chain = certificates(chain).context("the client's certificate is unusable")?;
    let key = PrivateKeyDer::from_pem_slice(key).context("the client's key is not in PEM form")?;
    builder.with_client_auth_cert(chain, key).context("the client's certificate and key do not make a pair")
}

fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!all.is_empty(), "it holds no certificate in PEM form");
    Ok(all)
}

#[derive(Debug)]
struct Verifier {
    /// Absent if anyone is trusted.
    roots: Option<RootCertStore>,
    given: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signed = Result<HandshakeSignatureValid, Error>;

impl Verifier {
    /// With no trusted certificate a signature proves nothing, and checking it would refuse version 1 certificates.
    fn signature(&self, check: impl FnOnce() -> Signed) -> Signed {
        if self.roots.is_some() { check() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(leaf)?;
            match verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all) {
                // `openssl req -x509` makes an authority, which webpki refuses as a leaf. It checks the dates first.
                Err(Error::InvalidCertificate(rustls::CertificateError::Other(_))) if self.given.contains(leaf) => {}
                outcome => outcome?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], leaf: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        self.signature(|| verify_tls12_signature(message, leaf, signed, &self.algorithms))
    }

    fn verify_tls13_signature(&self, message: &[u8], leaf: &CertificateDer, signed: &DigitallySignedStruct) -> Signed {
        self.signature(|| verify_tls13_signature(message, leaf, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
