//! Names an authority by its public key, which outlasts a new signature and, through cross-signing, a rotation.

use x509_parser::parse_x509_certificate;

use crate::certificate::{certificates, to_pem};

fn pin_of(der: &[u8]) -> Option<String> {
    Some(crate::sha256_hex(parse_x509_certificate(der).ok()?.1.public_key().raw))
}

/// Of the first certificate in `bundle`.
pub fn pin(bundle: &str) -> String {
    certificates(bundle).first().and_then(|der| pin_of(der)).unwrap_or_default()
}

/// The certificates of `bundle` that have the pinned key. Whoever sent them, only that key's holder can pass them.
pub fn pinned(bundle: &str, pin: &str) -> String {
    certificates(bundle).iter().filter(|der| pin_of(der).is_some_and(|own| own == pin)).map(|der| to_pem(der)).collect()
}
