mod pem;
mod signing_request;
mod trust_bundle;

use coracle_api::names;

use crate::{Field, Group};

pub const GROUP: Group = Group {
    name: "certificates.k8s.io",
    kinds: &[
        ("v1/certificatesigningrequests", &signing_request::HOOKS),
        ("v1beta1/clustertrustbundles", &trust_bundle::HOOKS),
    ],
    defaults: &[],
};

fn validate_signer(signer: &Field) {
    let Some((domain, path)) = signer.text().split_once('/').filter(|(_, path)| !path.contains('/')) else {
        return signer.invalid("must be a fully qualified domain and path of the form 'example.com/signer-name'");
    };
    if domain.len() > 253 {
        signer.too_long(253);
    }
    signer.max_length(571);
    signer.check(|_| {
        (domain.split('.').find_map(names::dns_label))
            .or_else(|| (!domain.contains('.')).then(|| "the domain must have at least two labels".into()))
            .or_else(|| path.split('.').find_map(names::dns_subdomain))
    });
}
