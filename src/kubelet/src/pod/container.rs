//! From a container's spec to what the runtime starts.

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Container;
use coracle_image::Image;
use coracle_runtime::{ContainerConfig, ContainerLabels};

use super::environment::expand;
use super::sources::Sources;
use super::volumes::Volumes;
use super::{Files, containers, etc, files, security};
use crate::{machine, qos};

pub async fn configure(
    sources: &Sources<'_>,
    volumes: &Volumes,
    container: &Container,
    labels: ContainerLabels,
    image: Image,
) -> anyhow::Result<ContainerConfig> {
    let (pod, config) = (sources.pod, &sources.kubelet.config);
    let (files, env) = (Files::of(config, &pod.meta().uid), sources.environment(container).await?);
    let expanded = |words: &Option<Vec<String>>| {
        words.or_empty().iter().map(|word| expand(word, &env)).collect::<anyhow::Result<_>>()
    };
    let mut security = security::resolve(pod, container, &image, config)?;
    security.extra_groups.extend(volumes.groups());
    let own_addresses = (pod.spec.or_empty().host_network != Some(true)).then_some(&sources.addresses[..]);
    let mut mounts = etc::mounts(pod, own_addresses, config, security.read_only_root)?;
    mounts.push(files.termination_mount(&labels, container.termination_message_path.or_empty())?);
    mounts.iter_mut().for_each(|mount| mount.relabel = machine::has_selinux());
    let own = volumes.mounts(&files, container, &env, &sources.kubelet.features).await?;
    mounts.retain(|managed| own.iter().all(|mount| mount.container != managed.container));
    mounts.splice(0..0, own);
    let resources = containers::resources(sources.granted, &container.name);
    Ok(ContainerConfig {
        command: expanded(&container.command)?,
        args: expanded(&container.args)?,
        working_dir: container.working_dir.or_empty().into(),
        devices: volumes.devices(container)?,
        target: None,
        cdi_devices: Vec::new(),
        annotations: Default::default(),
        limits: qos::container_limits(pod, resources),
        oom_score_adjust: qos::oom_score_adjust(pod, resources),
        stdin: container.stdin == Some(true),
        stdin_once: container.stdin_once == Some(true),
        tty: container.tty == Some(true),
        log: files::log(config, pod.meta(), &labels),
        rotation: config.settings.log_rotation,
        labels: ContainerLabels { image_id: image.record.origin.clone().unwrap_or(image.record.id.clone()), ..labels },
        image,
        env,
        mounts,
        security,
    })
}
