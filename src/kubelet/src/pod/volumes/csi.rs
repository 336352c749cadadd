//! Gathers from the API what a CSI driver must be told of a volume.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{
    CSIPersistentVolumeSource, CSIVolumeSource, PersistentVolume, PersistentVolumeClaim, Pod, Secret, SecretReference,
};
use coracle_api::volume::{self, Claim};
use coracle_api::{Key, Resource, Status, Typed, View, pod};
use coracle_client::{Event, Request, Verb};
use coracle_host::files;
use coracle_pki::sha256_hex;
use coracle_plugins::csi::{Labelling, Texts, Volume};
use serde_json::{Value, json};

use super::{Ready, content, ownership};
use crate::pod::sources::Sources;
use crate::pod::{containers, security};

/// For drivers that ask to be called again, and for agents, which may not watch claims.
const REVISIT_SECONDS: i64 = 60;

pub struct Persistent<'a> {
    pub claim: &'a Claim,
    pub volume: &'a View<PersistentVolume>,
    pub source: &'a CSIPersistentVolumeSource,
}

async fn get(sources: &Sources<'_>, plural: &str, name: &str) -> Result<Value, Status> {
    let request = Request::new(Resource::named("storage.k8s.io/v1", plural), &Key::cluster(name), Verb::Get);
    Ok(sources.kubelet.client.call(request).await?.value())
}

/// The spec of its CSIDriver, or null.
async fn description(sources: &Sources<'_>, driver: &str) -> Result<Value, Status> {
    match get(sources, "csidrivers", driver).await {
        Err(error) if error.is_not_found() => Ok(Value::Null),
        found => Ok(found?["spec"].take()),
    }
}

async fn secrets(sources: &Sources<'_>, reference: &Option<SecretReference>) -> anyhow::Result<Texts> {
    let Some(reference) = reference else { return Ok(Texts::new()) };
    let key = Key::new(
        reference.namespace.as_deref().unwrap_or(&sources.pod.meta().key.namespace),
        reference.name.or_empty(),
    );
    let found = sources.kubelet.client.call(Request::new(Secret::resource(), &key, Verb::Get)).await;
    let secret = View::<Secret>::of(&found.with_context(|| format!("cannot get the secret {key}"))?)
        .context("it is no secret")?;
    let entry = |(name, value): (&String, &coracle_api::ByteString)| {
        Ok((
            name.clone(),
            String::from_utf8(value.0.clone())
                .ok()
                .with_context(|| format!("{name} of the secret {key} is not text"))?,
        ))
    };
    secret.data.or_empty().iter().map(entry).collect()
}

async fn pod_attributes(sources: &Sources<'_>, description: &Value, is_inline: bool) -> anyhow::Result<Texts> {
    let (meta, mut all) = (sources.pod.meta(), Vec::new());
    if description["podInfoOnMount"].flag() {
        all.extend([
            ("pod.name", meta.key.name.to_string()),
            ("pod.namespace", meta.key.namespace.to_string()),
            ("pod.uid", meta.uid.clone()),
            ("serviceAccount.name", sources.pod.spec.or_empty().service_account_name.or_empty().into()),
            ("ephemeral", is_inline.to_string()),
        ]);
    }
    let mut tokens = Value::Null;
    for wanted in description["tokenRequests"].items() {
        let (audience, seconds) = (wanted["audience"].text(), wanted["expirationSeconds"].as_i64());
        tokens[audience] = content::pod_token(sources, Some(audience).filter(|it| !it.is_empty()), seconds).await?;
    }
    all.extend((!tokens.is_null()).then(|| ("serviceAccount.tokens", tokens.to_string())));
    Ok(all.into_iter().map(|(name, value)| (format!("csi.storage.k8s.io/{name}"), value)).collect())
}

/// Returns what the attacher has left for the node. A node may not watch attachments.
async fn attachment(sources: &Sources<'_>, volume: &Volume) -> anyhow::Result<Texts> {
    let name = volume::attachment_name(&volume.driver, &volume.handle, &sources.kubelet.config.node_name, sha256_hex);
    for pause in [20, 50, 100, 200, 400, 800, 1600] {
        let found = get(sources, "volumeattachments", &name).await.unwrap_or_default();
        let status = &found["status"];
        if status["attached"].flag() && found["metadata"]["deletionTimestamp"].is_null() {
            return Ok(status["attachmentMetadata"]
                .entries()
                .map(|(key, value)| (key.clone(), value.text().into()))
                .collect());
        } else if let Some(why) = status["attachError"]["message"].as_str() {
            bail!("it cannot be attached: {why}");
        }
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    bail!("it is not attached to this node yet; the VolumeAttachment {name} and the driver's attacher tell why")
}

/// Whether the files are given to the pod's `fsGroup`.
fn takes_group(description: &Value, volume: &Volume) -> bool {
    match description["fsGroupPolicy"].text() {
        _ if volume.read_only || volume.is_block => false,
        "None" => false,
        "File" => true,
        _ => !volume.file_system.is_empty() && volume.access_mode.starts_with("ReadWriteOnce"),
    }
}

/// A volume that a running pod has is left alone, so that the pod does not depend on its driver after a restart.
fn is_due(sources: &Sources<'_>, description: &Value, volume: &Volume, is_running: bool) -> bool {
    !is_running || !sources.kubelet.plugins.is_published(volume) || description["requiresRepublish"].flag()
}

async fn publish(
    sources: &Sources<'_>,
    description: &Value,
    volume: &mut Volume,
    is_running: bool,
) -> anyhow::Result<()> {
    let (kubelet, plugins) = (sources.kubelet, &sources.kubelet.plugins);
    let is_new = !is_running || !plugins.is_published(volume);
    volume.pod_attributes = pod_attributes(sources, description, volume.is_inline).await?;
    plugins.reserve(volume)?;
    if volume.is_attached {
        // From here on it is not detached.
        crate::node::report(kubelet, None).await?;
        volume.publish_context = attachment(sources, volume).await?;
    }
    let has_group = plugins.publish(volume).await?;
    if is_new && !has_group && takes_group(description, volume) {
        ownership::give_to_pod(sources.pod, &plugins.target(volume), volume.group).await?;
    }
    Ok(())
}

fn finish(sources: &Sources<'_>, volume: &Volume, revisits: bool, ready: Ready) -> anyhow::Result<Ready> {
    let path = sources.kubelet.plugins.target(volume);
    // Where its usage is measured.
    if !volume.is_block && !ready.path.is_symlink() {
        ready.path.parent().map_or(Ok(()), |parent| files::create_folder(parent, 0o700))?;
        std::os::unix::fs::symlink(&path, &ready.path)?;
    }
    let is_shared = volume.access_mode.ends_with("Many");
    let keeps_labels = volume.read_only || is_shared || volume.labelling.mount_option().is_some();
    let look_again = Some(if revisits { time::after(time::now(), REVISIT_SECONDS) } else { Timestamp::MAX });
    Ok(Ready { path, read_only: volume.read_only, keeps_labels, look_again, ..ready })
}

pub async fn set_up_inline(
    sources: &Sources<'_>,
    name: &str,
    source: &CSIVolumeSource,
    group: Option<u32>,
    is_running: bool,
) -> anyhow::Result<Ready> {
    let (uid, description) = (&sources.pod.meta().uid, description(sources, &source.driver).await?);
    ensure!(
        description["volumeLifecycleModes"].texts().any(|mode| mode == "Ephemeral"),
        "an inline volume needs a CSIDriver {} that lists Ephemeral in volumeLifecycleModes",
        source.driver
    );
    let mut volume = Volume {
        pod: uid.clone(),
        name: name.into(),
        driver: source.driver.clone(),
        handle: format!("csi-{}", sha256_hex(format!("{uid}{name}").as_bytes())),
        is_inline: true,
        read_only: source.read_only == Some(true),
        access_mode: "ReadWriteOnce".into(),
        file_system: source.fs_type.or_empty().into(),
        attributes: source.volume_attributes.or_empty().clone(),
        group,
        ..Volume::default()
    };
    if is_due(sources, &description, &volume, is_running) {
        let reference =
            source.node_publish_secret_ref.clone().map(|it| SecretReference { name: Some(it.name), namespace: None });
        volume.publish_secrets = secrets(sources, &reference).await?;
        publish(sources, &description, &mut volume, is_running).await?;
    }
    let path = crate::pod::Files::of(&sources.kubelet.config, uid).volume(name);
    finish(sources, &volume, description["requiresRepublish"].flag(), Ready { path, ..Ready::default() })
}

/// That of the containers which mount the claim.
fn labelling(sources: &Sources<'_>, description: &Value, Persistent { claim, volume, .. }: &Persistent) -> Labelling {
    let (pod, spec) = (sources.pod, sources.pod.spec.or_empty());
    let is_it = |own: &&_| volume::claim_name(&pod.meta().key.name, own).as_deref() == Some(&claim.meta().key.name);
    let names = Vec::from_iter(spec.volumes.or_empty().iter().filter(is_it).map(|own| &own.name));
    let user = containers::planned(pod)
        .find(|it| it.volume_mounts.or_empty().iter().any(|mount| names.contains(&&mount.name)));
    Labelling::new(
        security::selinux(pod, user).as_ref(),
        description["seLinuxMount"].flag(),
        volume.spec.or_empty().access_modes.or_empty(),
        spec.security_context.or_empty().se_linux_change_policy.or_empty(),
    )
}

pub async fn set_up_persistent(
    sources: &Sources<'_>,
    own: Persistent<'_>,
    ready: Ready,
    group: Option<u32>,
    is_running: bool,
) -> anyhow::Result<Ready> {
    let (source, spec, description) =
        (own.source, own.volume.spec.or_empty(), description(sources, &own.source.driver).await?);
    ensure!(
        description.is_null() || description["volumeLifecycleModes"].texts().any(|mode| mode == "Persistent"),
        "the CSIDriver {} does not list Persistent in volumeLifecycleModes",
        source.driver
    );
    let mut volume = Volume {
        pod: sources.pod.meta().uid.clone(),
        name: own.volume.meta().key.name.to_string(),
        driver: source.driver.clone(),
        handle: source.volume_handle.clone(),
        is_attached: description["attachRequired"] != false,
        is_block: ready.is_block,
        read_only: ready.read_only || source.read_only == Some(true),
        access_mode: spec.access_modes.or_empty().first().cloned().unwrap_or_default(),
        file_system: source.fs_type.or_empty().into(),
        mount_options: spec.mount_options.or_empty().to_vec(),
        attributes: source.volume_attributes.or_empty().clone(),
        labelling: labelling(sources, &description, &own),
        group,
        ..Volume::default()
    };
    if is_due(sources, &description, &volume, is_running) {
        volume.stage_secrets = secrets(sources, &source.node_stage_secret_ref).await?;
        volume.publish_secrets = secrets(sources, &source.node_publish_secret_ref).await?;
        publish(sources, &description, &mut volume, is_running).await?;
    }
    // The pod can use what the volume has meanwhile.
    let expansion = expand(sources, &own, &volume).await;
    if let Err(error) = &expansion {
        let message = format!("cannot expand the volume {}: {error:#}", volume.name);
        sources.kubelet.recorder.record(Event::warning(
            Pod::resource(),
            sources.pod.meta(),
            "VolumeResizeFailed",
            message,
        ));
    }
    let revisits =
        description["requiresRepublish"].flag() || expansion.is_err() || !sources.kubelet.config.creates_node;
    finish(sources, &volume, revisits, ready)
}

/// Once the driver's controller has grown the volume and left the rest to the node.
async fn expand(sources: &Sources<'_>, own: &Persistent<'_>, volume: &Volume) -> anyhow::Result<()> {
    let status = own.claim.status.or_empty();
    // The claim's change may be heard before the volume's.
    let size = volume::capacity(own.volume)
        .max(pod::amounts(&status.allocated_resources).remove("storage").unwrap_or_default());
    let is_waiting = status.conditions.or_empty().iter().any(|it| it.type_ == "FileSystemResizePending")
        || status.allocated_resource_statuses.or_empty().get("storage").is_some_and(|it| it.starts_with("NodeResize"));
    if !is_waiting || volume.read_only || pod::amounts(&status.capacity).get("storage") >= Some(&size) {
        return Ok(());
    }
    let kubelet = sources.kubelet;
    kubelet.plugins.expand(volume, size.units(), secrets(sources, &own.source.node_expand_secret_ref).await?).await?;
    let written = Request::edit_status(PersistentVolumeClaim::resource(), &own.claim.object, |status| {
        let others = status["conditions"].items().iter().filter(|it| !it["type"].text().contains("Resiz"));
        status["conditions"] = others.cloned().collect();
        status["capacity"]["storage"] = json!(size.to_string());
        status.remove("allocatedResourceStatuses");
    });
    if let Some(request) = written {
        kubelet.client.call(request).await?;
    }
    let message = format!("MountVolume.NodeExpandVolume succeeded for volume {:?}", volume.name);
    kubelet.recorder.record(Event::normal(Pod::resource(), sources.pod.meta(), "FileSystemResizeSuccessful", message));
    Ok(())
}
