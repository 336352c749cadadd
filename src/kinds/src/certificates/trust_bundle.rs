use std::collections::BTreeMap;

use coracle_api::json::Json;
use coracle_api::names;

use super::pem;
use crate::columns::{self, Column};
use crate::{Field, Hooks};

const MAX_BUNDLE: usize = 1 << 20;

pub const HOOKS: Hooks = Hooks {
    name: |name| names::dns_subdomain(name.rsplit(':').next().unwrap_or_default()),
    unconditional_update: false,
    validate,
    columns: &[columns::NAME, Column::text("SignerName", |it, _| columns::or_none(it["spec"]["signerName"].text()))],
    ..Hooks::PLAIN
};

fn validate(object: &Field) {
    let (signer, bundle) = (object.at("spec.signerName"), object.at("spec.trustBundle"));
    signer.optional().inspect(|signer| super::validate_signer(signer));
    signer.immutable();
    // Names are scoped by signer, so that one signer cannot take another's.
    let prefix = signer.as_str().map(|signer| signer.replace('/', ":") + ":").unwrap_or_default();
    for name in ["metadata.name", "metadata.generateName"].map(|path| object.at(path)) {
        name.check_optional(|name| match name.strip_prefix(&prefix) {
            Some(rest) if !rest.contains(':') => None,
            _ if prefix.is_empty() => {
                Some("a ClusterTrustBundle without a signer must not have \":\" in its name".into())
            }
            _ => Some(format!("a ClusterTrustBundle of this signer must be named with prefix {prefix}")),
        });
    }
    if bundle.old != Some(bundle.value) {
        bundle.max_length(MAX_BUNDLE);
        if bundle.text().len() <= MAX_BUNDLE {
            problems(bundle.text()).iter().for_each(|it| bundle.with_value(&"<value omitted>".into()).invalid(it));
        }
    }
}

fn problems(bundle: &str) -> Vec<String> {
    let blocks = pem::blocks(bundle);
    let flaw = |(index, block): (usize, &pem::Block)| match block.certificate() {
        Ok(certificate) if certificate.is_ca() => None,
        Ok(_) => Some(format!("entry {index} does not have the CA bit set")),
        Err(problem) => Some(format!("entry {index} {problem}")),
    };
    let flaws: Vec<_> = blocks.iter().enumerate().filter_map(flaw).collect();
    if blocks.is_empty() {
        return vec!["at least one trust anchor must be provided".into()];
    } else if !flaws.is_empty() {
        return flaws;
    }
    let mut places = BTreeMap::<_, Vec<_>>::new();
    blocks.iter().enumerate().for_each(|(index, block)| places.entry(&block.der).or_default().push(index.to_string()));
    let repeated = places.values().filter(|indices| indices.len() > 1);
    repeated.map(|indices| format!("duplicate trust anchor (indices [{}])", indices.join(" "))).collect()
}
