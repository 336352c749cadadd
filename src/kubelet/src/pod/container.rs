//! From a container's spec to what the runtime starts.

use anyhow::{Context, ensure};
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Container, Pod};
use coracle_image::Image;
use coracle_runtime::{ContainerConfig, ContainerLabels, Security};

use super::Files;
use super::environment::{Sources, expand};
use crate::{node, qos};

pub async fn configure(
    sources: &Sources<'_>,
    container: &Container,
    labels: ContainerLabels,
    image: Image,
) -> anyhow::Result<ContainerConfig> {
    let (pod, config) = (sources.pod, &sources.kubelet.config);
    let (files, env) = (Files::of(config, &pod.meta().uid), sources.environment(container).await?);
    let expanded = |words: &Option<Vec<String>>| {
        words.or_empty().iter().map(|word| expand(word, &env)).collect::<anyhow::Result<_>>()
    };
    let security = security(pod, container, &image)?;
    let own_address = (pod.spec.or_empty().host_network != Some(true)).then_some(sources.address);
    let mut mounts = files.etc_mounts(pod, own_address, config, security.read_only_root)?;
    let own = super::volumes::mounts(sources, container)?;
    mounts.retain(|managed| own.iter().all(|mount| mount.container != managed.container));
    mounts.extend(own);
    mounts.push(files.termination_mount(&labels, container.termination_message_path.or_empty())?);
    Ok(ContainerConfig {
        command: expanded(&container.command)?,
        args: expanded(&container.args)?,
        working_dir: container.working_dir.or_empty().into(),
        limits: qos::container_limits(container),
        oom_score_adjust: qos::oom_score_adjust(pod, container, node::memory()),
        stdin: container.stdin == Some(true),
        stdin_once: container.stdin_once == Some(true),
        tty: container.tty == Some(true),
        log: files.log(&labels),
        labels: ContainerLabels { image_id: image.record.origin.clone().unwrap_or(image.record.id.clone()), ..labels },
        image,
        env,
        mounts,
        devices: Vec::new(),
        target: None,
        rotation: coracle_runtime::Rotation { max_bytes: 10 << 20, max_files: 5 },
        security,
    })
}

fn security(pod: &Pod, container: &Container, image: &Image) -> anyhow::Result<Security> {
    let (shared, own) = (pod.spec.or_empty().security_context.or_empty(), container.security_context.or_empty());
    let id = |number: i64| u32::try_from(number).with_context(|| format!("{number} is not a user or group id"));
    let user = own.run_as_user.or(shared.run_as_user).map(id).transpose()?;
    if own.run_as_non_root.or(shared.run_as_non_root) == Some(true) {
        let named = image.run.user.or_empty().split(':').next().filter(|name| !name.is_empty()).unwrap_or("0");
        let uid = user.or(named.parse().ok());
        let uid = uid.with_context(|| {
            format!(
                "container has runAsNonRoot and image has non-numeric user ({named}), cannot verify user is non-root"
            )
        })?;
        ensure!(uid != 0, "container has runAsNonRoot and image will run as root; set runAsUser");
    }
    Ok(Security {
        user,
        group: own.run_as_group.or(shared.run_as_group).map(id).transpose()?,
        extra_groups: shared
            .supplemental_groups
            .or_empty()
            .iter()
            .chain(&shared.fs_group)
            .copied()
            .map(id)
            .collect::<Result<_, _>>()?,
        add_capabilities: own.capabilities.or_empty().add.or_empty().to_vec(),
        drop_capabilities: own.capabilities.or_empty().drop.or_empty().to_vec(),
        read_only_root: own.read_only_root_filesystem == Some(true),
        no_new_privileges: own.allow_privilege_escalation == Some(false),
        ..Security::default()
    })
}
