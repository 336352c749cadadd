use std::fs;
use std::path::Path;

use coracle_host::files::{self, At};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SerialNumber,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::{Duration, OffsetDateTime};

use crate::Error;

const AUTHORITY_LIFE: Duration = Duration::days(3650);
const LEAF_LIFE: Duration = Duration::days(365);
/// So that a client whose clock is a little behind accepts a new certificate.
const BACKDATE: Duration = Duration::hours(1);

pub struct Authority {
    pub certificate_pem: String,
    pub(crate) issuer: Issuer<'static, KeyPair>,
}

/// A certificate and its key, in PEM.
pub struct Credential {
    pub certificate_pem: String,
    pub key_pem: String,
}

impl Credential {
    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        certificates(&self.certificate_pem)
    }
}

pub(crate) fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

fn load_key(path: &Path) -> Result<KeyPair, Error> {
    let pem = fs::read_to_string(path).map_err(|error| Error::damaged(path, error))?;
    KeyPair::from_pem(&pem).map_err(|error| Error::damaged(path, error))
}

pub(crate) fn load_or_create_key(path: &Path) -> Result<KeyPair, Error> {
    if !path.try_exists().at(path)? {
        files::replace_durably(path, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem(), 0o600)?;
    }
    load_key(path)
}

pub(crate) fn parameters(common_name: &str, life: Duration, hosts: &[String]) -> Result<CertificateParams, Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    let now = OffsetDateTime::UNIX_EPOCH + Duration::seconds(coracle_api::time::now().as_second());
    (parameters.not_before, parameters.not_after) = (now - BACKDATE, now + life);
    parameters.serial_number = Some(SerialNumber::from_slice(&(rand::random::<u128>() >> 1).to_be_bytes()));
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(parameters)
}

impl Authority {
    pub(crate) fn load_or_create(folder: &Path, name: &str) -> Result<Self, Error> {
        let (certificate_path, key_path) = (folder.join(format!("{name}.crt")), folder.join(format!("{name}.key")));
        // The key is written first, so a certificate without one is damage and not an interrupted start.
        if !certificate_path.try_exists().at(&certificate_path)? {
            let common_name = format!("coracle-{name}@{}", coracle_api::time::now().as_second());
            let mut parameters = parameters(&common_name, AUTHORITY_LIFE, &[])?;
            parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            parameters.key_usages.push(KeyUsagePurpose::KeyCertSign);
            let certificate = parameters.self_signed(&load_or_create_key(&key_path)?)?;
            files::replace_durably(&certificate_path, certificate.pem(), 0o644)?;
        }
        let certificate_pem = fs::read_to_string(&certificate_path).at(&certificate_path)?;
        let issuer = Issuer::from_ca_cert_pem(&certificate_pem, load_key(&key_path)?)
            .map_err(|error| Error::damaged(&certificate_path, error))?;
        Ok(Self { certificate_pem, issuer })
    }

    /// `hosts` are DNS names and IP addresses.
    pub fn issue_server(&self, common_name: &str, hosts: &[String]) -> Result<Credential, Error> {
        self.issue(parameters(common_name, LEAF_LIFE, hosts)?, ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub fn issue_client(&self, user: &str, group: &str) -> Result<Credential, Error> {
        let mut parameters = parameters(user, LEAF_LIFE, &[])?;
        parameters.distinguished_name.push(DnType::OrganizationName, group);
        self.issue(parameters, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(&self, mut parameters: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<Credential, Error> {
        parameters.extended_key_usages = vec![purpose];
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Credential {
            certificate_pem: parameters.signed_by(&key, &self.issuer)?.pem(),
            key_pem: key.serialize_pem(),
        })
    }
}
