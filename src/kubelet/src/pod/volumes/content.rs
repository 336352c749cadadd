//! The files of volumes that are drawn from the API.

use std::collections::{BTreeMap, HashMap};

use anyhow::Context;
use coracle_api::Typed;
use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{
    ConfigMapProjection, DownwardAPIProjection, KeyToPath, Pod, SecretProjection, ServiceAccount,
    ServiceAccountTokenProjection, Volume, VolumeProjection,
};
use coracle_client::{Request, Verb};
use serde_json::{Value, json};

use super::atomic::{Entry, Payload};
use super::trust_bundles;
use crate::pod::containers;
use crate::pod::sources::Sources;

/// Tokens by volume and path, each with the time to replace it.
pub type Tokens = HashMap<(String, String), (String, Timestamp)>;

/// A ConfigMap, Secret or downward API volume is a projection with one source. Also returns the default mode.
pub fn projections(volume: &Volume) -> Option<(Vec<VolumeProjection>, Option<i32>)> {
    let mut only = VolumeProjection::default();
    let mode = match volume.clone() {
        Volume { projected: Some(all), .. } => return Some((all.sources.unwrap_or_default(), all.default_mode)),
        Volume { config_map: Some(map), .. } => {
            only.config_map = Some(ConfigMapProjection { name: map.name, items: map.items, optional: map.optional });
            map.default_mode
        }
        Volume { secret: Some(secret), .. } => {
            only.secret = Some(SecretProjection {
                name: secret.secret_name.unwrap_or_default(),
                items: secret.items,
                optional: secret.optional,
            });
            secret.default_mode
        }
        Volume { downward_api: Some(fields), .. } => {
            only.downward_api = Some(DownwardAPIProjection { items: fields.items });
            fields.default_mode
        }
        _ => return None,
    };
    Some((vec![only], mode))
}

pub async fn payload(
    sources: &Sources<'_>,
    volume: &str,
    projections: &[VolumeProjection],
    default_mode: Option<i32>,
    tokens: &mut Tokens,
) -> anyhow::Result<Payload> {
    let (mut files, mut token_paths) = (Vec::new(), Vec::new());
    for projection in projections {
        if let Some(map) = &projection.config_map {
            files.extend(chosen(sources.config_map(&map.name, map.optional, true).await?, &map.items, map.optional)?);
        }
        if let Some(secret) = &projection.secret {
            files.extend(chosen(sources.secret(&secret.name, secret.optional).await?, &secret.items, secret.optional)?);
        }
        for item in projection.downward_api.iter().flat_map(|fields| fields.items.or_empty()) {
            let text = match (&item.field_ref, &item.resource_field_ref) {
                (Some(field), _) => sources.field(&field.field_path)?,
                (_, resource) => {
                    sources.resource(resource.as_ref().context("a downward API item names no field")?, "")?
                }
            };
            files.push((item.path.clone(), text.into_bytes(), item.mode));
        }
        if let Some(wanted) = &projection.service_account_token {
            let slot = (volume.to_owned(), wanted.path.clone());
            if tokens.get(&slot).is_none_or(|(_, renew_at)| *renew_at <= time::now()) {
                tokens.insert(slot.clone(), request_token(sources, wanted).await?);
            }
            files.push((wanted.path.clone(), tokens[&slot].0.clone().into_bytes(), None));
            token_paths.push(&wanted.path);
        }
        if let Some(wanted) = &projection.cluster_trust_bundle {
            files.push((wanted.path.clone(), trust_bundles::content(&*sources.kubelet.client, wanted).await?, None));
        }
    }
    // A token is kept from other users where it is known who will read it.
    let user = only_user(sources.pod);
    let is_private = user.is_some() || sources.pod.spec.or_empty().security_context.or_empty().fs_group.is_some();
    let entry = |(path, content, mode): File| {
        let is_guarded = is_private && token_paths.contains(&&path);
        let mode = if is_guarded { 0o600 } else { mode.or(default_mode).unwrap_or(0o644) as u32 };
        (path, Entry { content, mode, owner: user.filter(|_| is_guarded) })
    };
    Ok(files.into_iter().map(entry).collect())
}

/// The user that every container is told to run as, if there is one.
fn only_user(pod: &Pod) -> Option<u32> {
    let shared = pod.spec.or_empty().security_context.or_empty().run_as_user;
    let mut users =
        containers::planned(pod).map(|container| container.security_context.or_empty().run_as_user.or(shared));
    let first = users.next()??;
    users.all(|user| user == Some(first)).then_some(first)?.try_into().ok()
}

type File = (String, Vec<u8>, Option<i32>);

/// Every key under its own name, or just `items` under theirs.
fn chosen(
    data: BTreeMap<String, Vec<u8>>,
    items: &Option<Vec<KeyToPath>>,
    optional: Option<bool>,
) -> anyhow::Result<Vec<File>> {
    let Some(items) = items else { return Ok(data.into_iter().map(|(key, content)| (key, content, None)).collect()) };
    let wanted = items.iter().filter(|item| optional != Some(true) || data.contains_key(&item.key));
    let content = |key: &str| data.get(key).cloned().with_context(|| format!("references non-existent key: {key}"));
    wanted.map(|item| Ok((item.path.clone(), content(&item.key)?, item.mode))).collect()
}

/// The status of a TokenRequest for the pod.
pub async fn pod_token(sources: &Sources<'_>, audience: Option<&str>, seconds: Option<i64>) -> anyhow::Result<Value> {
    let meta = sources.pod.meta();
    let account = meta.key.sibling(sources.pod.spec.or_empty().service_account_name.as_deref().unwrap_or("default"));
    let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": *meta.key.name, "uid": meta.uid});
    let spec = json!({"audiences": Vec::from_iter(audience), "expirationSeconds": seconds, "boundObjectRef": bound});
    let request = Request::new(ServiceAccount::resource(), &account, Verb::Create(json!({"spec": spec}))).at("token");
    Ok(sources.kubelet.client.call(request).await.context("cannot get a service account token")?.value()["status"]
        .take())
}

/// The token is replaced after four fifths of its life, or a day.
async fn request_token(
    sources: &Sources<'_>,
    wanted: &ServiceAccountTokenProjection,
) -> anyhow::Result<(String, Timestamp)> {
    let (now, status) = (time::now(), pod_token(sources, wanted.audience.as_deref(), wanted.expiration_seconds).await?);
    let life = time::parse(status["expirationTimestamp"].text()).map_or(0, |end| end.duration_since(now).as_secs());
    Ok((status["token"].text().to_owned(), time::after(now, (life / 5 * 4).clamp(10, 24 * 3600))))
}
