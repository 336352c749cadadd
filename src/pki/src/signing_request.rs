//! Certificates for keys that others hold.

use ::time::{Duration, OffsetDateTime};
use rcgen::{CustomExtension, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose, SigningKey, SubjectPublicKeyInfo};
use x509_parser::prelude::*;

use crate::authority::parameters;
use crate::certificate::to_pem;
use crate::{Authority, Error};

const BACKDATE: Duration = Duration::minutes(5);
const ALTERNATIVE_NAMES: [u64; 4] = [2, 5, 29, 17];
/// Among the fields of a certificate's signed part.
const SUBJECT_FIELD: usize = 5;

/// What is taken from a PKCS #10 request. Its other extensions are not.
pub struct SigningRequest {
    pub common_name: String,
    pub organizations: Vec<String>,
    /// How many of its alternative names are DNS names or IP addresses, and how many are not.
    pub hosts: usize,
    pub other_names: usize,
    subject: Vec<u8>,
    public_key: Vec<u8>,
    alternative_names: Option<Vec<u8>>,
}

impl SigningRequest {
    /// `None` unless it is well formed and signed by its own key.
    pub fn parse(pem: &[u8]) -> Option<Self> {
        let (_, block) = parse_x509_pem(pem).ok()?;
        let (_, request) = X509CertificationRequest::from_der(&block.contents).ok()?;
        request.verify_signature().ok()?;
        let info = &request.certification_request_info;
        let extensions = info.iter_attributes().flat_map(|attribute| match attribute.parsed_attribute() {
            ParsedCriAttribute::ExtensionRequest(requested) => &requested.extensions[..],
            _ => &[],
        });
        let alternative = extensions.into_iter().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectAlternativeName(names) => Some((extension.value, &names.general_names[..])),
            _ => None,
        });
        let names = alternative.map_or(&[][..], |(_, names)| names);
        let hosts =
            names.iter().filter(|name| matches!(name, GeneralName::DNSName(_) | GeneralName::IPAddress(_))).count();
        let text = |part: &AttributeTypeAndValue| part.as_str().ok().map(str::to_owned);
        Some(Self {
            common_name: info.subject.iter_common_name().last().map_or(Some(String::new()), text)?,
            organizations: info.subject.iter_organization().map(text).collect::<Option<_>>()?,
            hosts,
            other_names: names.len() - hosts,
            subject: info.subject.as_raw().to_vec(),
            public_key: info.subject_pki.raw.to_vec(),
            alternative_names: alternative.map(|(encoded, _)| encoded.to_vec()),
        })
    }
}

/// When the first certificate in `pem` ends, in seconds since 1970.
pub fn expiry(pem: &str) -> Option<i64> {
    Some(crate::Summary::of_pem(pem)?.not_after.as_second())
}

fn fields_of(sequence: &[u8]) -> Result<Vec<Vec<u8>>, rcgen::Error> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|field| field.read_der()))
        .map_err(|_| rcgen::Error::CouldNotParseCertificate)
}

fn sequence_of(fields: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|all| fields.iter().for_each(|field| all.next().write_der(field)))
    })
}

impl Authority {
    /// `usages` are spelled as in the API. The certificate never outlasts the authority's own.
    pub fn sign(
        &self,
        request: &SigningRequest,
        usages: &[&str],
        now: i64,
        life_seconds: i64,
    ) -> Result<String, Error> {
        let mut parameters = parameters("", Duration::ZERO, &[])?;
        let end = now.saturating_add(life_seconds).min(expiry(&self.certificate_pem).unwrap_or(now));
        let at = |seconds| OffsetDateTime::UNIX_EPOCH + Duration::seconds(seconds);
        (parameters.not_before, parameters.not_after) = (at(now) - BACKDATE, at(end));
        (parameters.is_ca, parameters.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        parameters.key_usages.clear();
        for usage in usages {
            match *usage {
                "digital signature" => parameters.key_usages.push(KeyUsagePurpose::DigitalSignature),
                "key encipherment" => parameters.key_usages.push(KeyUsagePurpose::KeyEncipherment),
                "client auth" => parameters.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth),
                "server auth" => parameters.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth),
                other => return Err(Error::Usage(other.into())),
            }
        }
        let names = request.alternative_names.clone();
        parameters
            .custom_extensions
            .extend(names.map(|names| CustomExtension::from_oid_content(&ALTERNATIVE_NAMES, names)));
        let draft = parameters.signed_by(&SubjectPublicKeyInfo::from_der(&request.public_key)?, &self.issuer)?;

        // rcgen holds one value for each attribute of a name, and a user may be in several groups. So the request's
        // subject is put in as it is encoded, and the result is signed again.
        let mut certificate = fields_of(draft.der())?;
        let mut signed_part = fields_of(&certificate[0])?;
        signed_part[SUBJECT_FIELD].clone_from(&request.subject);
        certificate[0] = sequence_of(&signed_part);
        let signature = self.issuer.key().sign(&certificate[0])?;
        certificate[2] = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
        Ok(to_pem(&sequence_of(&certificate)))
    }
}
