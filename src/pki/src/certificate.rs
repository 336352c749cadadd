//! Reading certificates.

use base64::prelude::*;
use coracle_api::time::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::parse_x509_certificate;

/// What an operator wants to know of a certificate.
#[derive(Clone, Debug)]
pub struct Summary {
    pub common_name: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Summary {
    /// Of the first certificate.
    pub fn of_pem(pem: &str) -> Option<Self> {
        Self::of(certificates(pem).first()?)
    }

    pub(crate) fn of(der: &[u8]) -> Option<Self> {
        let (_, parsed) = parse_x509_certificate(der).ok()?;
        let name = parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        Some(Self {
            common_name: name.unwrap_or_default().into(),
            not_before: Timestamp::from_second(parsed.validity().not_before.timestamp()).ok()?,
            not_after: Timestamp::from_second(parsed.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX),
        })
    }
}

pub(crate) fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

pub(crate) fn is_root(der: &[u8]) -> bool {
    parse_x509_certificate(der)
        .is_ok_and(|(_, parsed)| parsed.subject() == parsed.issuer() && parsed.verify_signature(None).is_ok())
}

pub(crate) fn to_pem(der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
