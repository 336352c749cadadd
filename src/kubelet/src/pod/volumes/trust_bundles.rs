//! The file that projects ClusterTrustBundles.

use std::collections::BTreeSet;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::types::core::v1::ClusterTrustBundleProjection;
use coracle_api::{FieldSelector, LabelSelector, Resource};
use coracle_client::Client;

pub const VERSION: &str = "certificates.k8s.io/v1beta1";
pub const PLURAL: &str = "clustertrustbundles";
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

pub fn fields(wanted: &ClusterTrustBundleProjection) -> String {
    match &wanted.name {
        Some(name) => format!("metadata.name={}", FieldSelector::escape(name)),
        None => format!("spec.signerName={}", FieldSelector::escape(wanted.signer_name.or_empty())),
    }
}

pub async fn content(client: &dyn Client, wanted: &ClusterTrustBundleProjection) -> anyhow::Result<Vec<u8>> {
    let (mut bundles, _) = client.list(Resource::named(VERSION, PLURAL), &fields(wanted)).await?;
    let selector = wanted.label_selector.as_ref().map(LabelSelector::from_typed);
    bundles.retain(|it| wanted.name.is_some() || selector.as_ref().is_some_and(|own| own.matches(&it.meta.labels)));
    match &wanted.name {
        _ if !bundles.is_empty() || wanted.optional == Some(true) => {}
        Some(name) => anyhow::bail!("clustertrustbundle {name:?} not found"),
        None => anyhow::bail!("combination of signerName and labelSelector matched zero ClusterTrustBundles"),
    }
    let texts: Vec<_> = bundles.iter().map(|bundle| bundle.value()["spec"]["trustBundle"].text().to_owned()).collect();
    Ok(union(&texts.concat()))
}

/// Each certificate once, in an order that does not depend on the input's, with nothing between them.
fn union(pem: &str) -> Vec<u8> {
    let bodies = pem.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
    let distinct: BTreeSet<String> = bodies.map(|(body, _)| body.split_whitespace().collect()).collect();
    let lines = distinct
        .iter()
        .flat_map(|body| [BEGIN.as_bytes()].into_iter().chain(body.as_bytes().chunks(64)).chain([END.as_bytes()]));
    lines.flat_map(|line| [line, b"\n"].concat()).collect()
}
