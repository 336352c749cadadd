use std::fs;
use std::path::{Path, PathBuf};

use coracle_api::time::Timestamp;
use coracle_host::files::{self, At};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber, SubjectPublicKeyInfo,
};
use rustls::pki_types::CertificateDer;
use time::{Duration, OffsetDateTime};
use x509_parser::parse_x509_certificate;

use crate::certificate::{certificates, is_root, to_pem};
use crate::{Error, keys};

/// The common names of the authorities that we make begin with it.
pub(crate) const OWN_PREFIX: &str = "coracle-";

pub struct Authority {
    /// Its own certificate first; then those above it, and those of the authorities that it has replaced.
    pub certificate_pem: String,
    /// Of the certificates that it issues.
    pub leaf_life: std::time::Duration,
    pub(crate) issuer: Issuer<'static, KeyPair>,
    /// What a peer that knows only a root needs beside a leaf.
    intermediates_pem: String,
}

/// What a certificate is for.
pub enum Role<'a> {
    /// With its DNS names and IP addresses.
    Server(&'a [String]),
    /// With its group.
    Client(&'a str),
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

pub(crate) fn date(time: Timestamp) -> OffsetDateTime {
    OffsetDateTime::UNIX_EPOCH + Duration::seconds(time.as_second())
}

/// The end of a certificate that is to have none.
pub(crate) fn never() -> OffsetDateTime {
    rcgen::date_time_ymd(9999, 1, 1)
}

pub(crate) fn parameters(common_name: &str, life: Duration, hosts: &[String]) -> Result<CertificateParams, Error> {
    let (mut parameters, now) = (CertificateParams::new(hosts)?, date(coracle_api::time::now()));
    // Either side's clock may be far behind, as on a machine with no battery.
    (parameters.not_before, parameters.not_after) = (OffsetDateTime::UNIX_EPOCH, now.saturating_add(life).min(never()));
    parameters.serial_number = Some(SerialNumber::from_slice(&(rand::random::<u128>() >> 1).to_be_bytes()));
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(parameters)
}

/// It has no end, since the clock by which that would be set may be decades off.
pub(crate) fn authority_parameters(common_name: &str) -> Result<CertificateParams, Error> {
    let mut parameters = parameters(common_name, Duration::MAX, &[])?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(parameters)
}

pub(crate) fn new_common_name(name: &str) -> String {
    format!("{OWN_PREFIX}{name}@{}", coracle_api::time::now().as_millisecond())
}

/// Of the certificate and the key.
pub(crate) fn paths(folder: &Path, name: &str) -> [PathBuf; 2] {
    ["crt", "key"].map(|extension| folder.join(format!("{name}.{extension}")))
}

/// Why peers would refuse what `key` signs under the certificate `der`.
fn check_pair(der: &[u8], key: &KeyPair) -> Result<(), &'static str> {
    let (_, parsed) = parse_x509_certificate(der).map_err(|_| "it is not a certificate")?;
    let mut kinds = std::collections::HashSet::new();
    if !parsed.is_ca() {
        Err("it is not an authority's certificate (basicConstraints lacks CA:TRUE)")
    } else if parsed.public_key().subject_public_key.data != key.der_bytes() {
        Err("its first certificate does not belong to the key beside it")
    } else if !parsed.subject().iter_attributes().all(|attribute| kinds.insert(attribute.attr_type().to_id_string())) {
        Err("its subject repeats an attribute, which Coracle cannot name as an issuer; use an intermediate authority")
    } else {
        Ok(())
    }
}

impl Authority {
    pub(crate) fn create_if_missing(folder: &Path, name: &str) -> Result<(), Error> {
        let [certificate_path, key_path] = paths(folder, name);
        // The key is written first, so a certificate without one is damage and not an interrupted start.
        if !certificate_path.try_exists().at(&certificate_path)? {
            keys::create_if_missing(&key_path)?;
            let certificate = authority_parameters(&new_common_name(name))?.self_signed(&keys::load(&key_path)?.0)?;
            files::replace_durably(&certificate_path, certificate.pem(), 0o644)?;
        }
        Ok(())
    }

    pub(crate) fn load(folder: &Path, name: &str) -> Result<Self, Error> {
        let [path, key_path] = paths(folder, name);
        let (certificate_pem, (key, _)) = (fs::read_to_string(&path).at(&path)?, keys::load(&key_path)?);
        let all = certificates(&certificate_pem);
        let own = all.first().ok_or_else(|| Error::damaged(&path, "it holds no PEM certificate"))?;
        check_pair(own, &key).map_err(|why| Error::damaged(&path, why))?;
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(own, key).map_err(|error| Error::damaged(&path, error))?,
            intermediates_pem: all.iter().filter(|der| !is_root(der)).map(|der| to_pem(der)).collect(),
            leaf_life: std::time::Duration::from_secs(365 * 86_400),
            certificate_pem,
        })
    }

    /// `hosts` are DNS names and IP addresses.
    pub fn issue_server(&self, common_name: &str, hosts: &[String]) -> Result<Credential, Error> {
        self.issue(common_name, Role::Server(hosts))
    }

    pub fn issue_client(&self, user: &str, group: &str) -> Result<Credential, Error> {
        self.issue(user, Role::Client(group))
    }

    fn issue(&self, common_name: &str, role: Role) -> Result<Credential, Error> {
        let (key_pem, public_key) = keys::new_key()?;
        Ok(Credential { certificate_pem: self.certify(common_name, role, &public_key)?, key_pem })
    }

    /// For someone else's key, which is given in DER. Returns the chain in PEM.
    pub fn certify(&self, common_name: &str, role: Role, public_key: &[u8]) -> Result<String, Error> {
        let life = self.leaf_life.try_into().unwrap_or(Duration::MAX);
        let mut leaf = parameters(common_name, life, if let Role::Server(hosts) = role { hosts } else { &[] })?;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        if let Role::Client(group) = role {
            leaf.distinguished_name.push(DnType::OrganizationName, group);
            leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        }
        (leaf.is_ca, leaf.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        Ok(leaf.signed_by(&SubjectPublicKeyInfo::from_der(public_key)?, &self.issuer)?.pem() + &self.intermediates_pem)
    }
}
