//! X.509 version 1 client certificates. `openssl x509 -req` makes them and Go accepts them, but webpki cannot read them.

use rustls::DigitallySignedStruct;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::CertificateDer;
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

/// `None` for any other version.
pub fn parse<'a>(der: &'a CertificateDer) -> Option<X509Certificate<'a>> {
    let (rest, certificate) = X509Certificate::from_der(der).ok()?;
    let is_plain = rest.is_empty() && certificate.extensions().is_empty();
    (is_plain && certificate.version() == X509Version::V1).then_some(certificate)
}

/// Only one that a root has signed itself is trusted.
pub fn is_trusted(leaf: &X509Certificate, roots: &[CertificateDer]) -> bool {
    let has_signed = |(_, root): (_, X509Certificate)| {
        root.subject().as_raw() == leaf.issuer().as_raw()
            && root.validity().is_valid()
            && leaf.verify_signature(Some(root.public_key())).is_ok()
    };
    leaf.validity().is_valid()
        && ![OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&leaf.signature_algorithm.algorithm)
        && roots.iter().flat_map(|root| X509Certificate::from_der(root)).any(has_signed)
}

pub fn verify_tls12_signature(
    message: &[u8],
    leaf: &X509Certificate,
    signed: &DigitallySignedStruct,
    supported: &WebPkiSupportedAlgorithms,
) -> Result<HandshakeSignatureValid, rustls::Error> {
    let key = &leaf.public_key().subject_public_key.data;
    let of_scheme = supported.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
    let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
    if algorithms.any(|algorithm| algorithm.verify_signature(key, message, signed.signature()).is_ok()) {
        Ok(HandshakeSignatureValid::assertion())
    } else {
        Err(rustls::CertificateError::BadSignature.into())
    }
}
