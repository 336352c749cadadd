//! Private keys, in the forms that OpenSSL and Go write.

use std::fs;
use std::path::Path;

use coracle_host::files::{self, At};
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use yasna::models::ObjectIdentifier;

use crate::Error;

const RSA: &[u64] = &[1, 2, 840, 113_549, 1, 1, 1];
const ELLIPTIC: &[u64] = &[1, 2, 840, 10_045, 2, 1];
const P256_AND_P384: [&[u64]; 2] = [&[1, 2, 840, 10_045, 3, 1, 7], &[1, 3, 132, 0, 34]];

pub fn generate() -> Result<KeyPair, Error> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// The private half in PEM, and the public half in DER.
pub fn new_key() -> Result<(String, Vec<u8>), Error> {
    generate().map(|key| (key.serialize_pem(), key.subject_public_key_info()))
}

/// ring reads only PKCS #8, which is a bare key behind the name of its algorithm.
fn wrapped(algorithm: &[u64], curve: Option<&[u64]>, bare: &[u8]) -> Option<KeyPair> {
    let der = yasna::construct_der(|out| {
        out.write_sequence(|out| {
            out.next().write_u8(0);
            out.next().write_sequence(|out| {
                out.next().write_oid(&ObjectIdentifier::from_slice(algorithm));
                match curve {
                    Some(curve) => out.next().write_oid(&ObjectIdentifier::from_slice(curve)),
                    None => out.next().write_null(),
                }
            });
            out.next().write_bytes(bare);
        })
    });
    KeyPair::try_from(der).ok()
}

fn parse(key: PrivateKeyDer) -> Option<KeyPair> {
    match &key {
        PrivateKeyDer::Pkcs1(bare) => wrapped(RSA, None, bare.secret_pkcs1_der()),
        PrivateKeyDer::Sec1(bare) => {
            P256_AND_P384.into_iter().find_map(|curve| wrapped(ELLIPTIC, Some(curve), bare.secret_sec1_der()))
        }
        _ => KeyPair::try_from(&key).ok(),
    }
}

/// The file's first key, and any others.
pub fn load(path: &Path) -> Result<(KeyPair, Vec<KeyPair>), Error> {
    let pem = fs::read(path).map_err(|error| Error::damaged(path, error))?;
    let all = PrivateKeyDer::pem_slice_iter(&pem).map(|key| parse(key.ok()?)).collect::<Option<Vec<_>>>();
    let mut all = all.unwrap_or_default().into_iter();
    let why = "it must hold an unencrypted PEM key: ECDSA P-256 or P-384, Ed25519, or RSA of 2048 to 4096 bits";
    Ok((all.next().ok_or_else(|| Error::damaged(path, why))?, all.collect()))
}

pub fn create_if_missing(path: &Path) -> Result<(), Error> {
    if !path.try_exists().at(path)? {
        files::replace_durably(path, generate()?.serialize_pem(), 0o600)?;
    }
    Ok(())
}
