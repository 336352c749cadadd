//! Finding a pod's containers, of all three kinds, and their resources.

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Container, ContainerStatus, EphemeralContainer, Pod, ResourceRequirements};
use coracle_api::{Object, Typed, View};

/// The init containers and the ordinary ones, in the order in which they start.
pub fn planned(pod: &Pod) -> impl DoubleEndedIterator<Item = &Container> {
    let spec = pod.spec.or_empty();
    spec.init_containers.or_empty().iter().chain(&spec.containers)
}

/// The API lets an ephemeral container set no other fields than these.
pub fn ephemeral(pod: &Pod) -> Vec<Container> {
    let convert = |own: EphemeralContainer| Container {
        name: own.name,
        image: own.image,
        image_pull_policy: own.image_pull_policy,
        command: own.command,
        args: own.args,
        working_dir: own.working_dir,
        env: own.env,
        env_from: own.env_from,
        volume_mounts: own.volume_mounts,
        volume_devices: own.volume_devices,
        security_context: own.security_context,
        termination_message_path: own.termination_message_path,
        termination_message_policy: own.termination_message_policy,
        stdin: own.stdin,
        stdin_once: own.stdin_once,
        tty: own.tty,
        ..Container::default()
    };
    pod.spec.or_empty().ephemeral_containers.or_empty().iter().cloned().map(convert).collect()
}

/// The container whose processes an ephemeral one is to see.
pub fn target_of<'a>(pod: &'a Pod, name: &str) -> Option<&'a String> {
    pod.spec
        .or_empty()
        .ephemeral_containers
        .or_empty()
        .iter()
        .find(|own| own.name == name)?
        .target_container_name
        .as_ref()
}

pub fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let status = pod.status.or_empty();
    let lists = [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses];
    lists.into_iter().flat_map(OrEmpty::or_empty)
}

pub fn resources<'a>(pod: &'a Pod, name: &str) -> &'a ResourceRequirements {
    planned(pod).find(|container| container.name == name).map_or(&None, |container| &container.resources).or_empty()
}

pub fn have_same_resources(one: &Pod, other: &Pod) -> bool {
    planned(one).all(|container| container.resources.or_empty() == resources(other, &container.name))
}

/// The pod with the resources that its status says it has, which a resize that is pending has not changed.
pub fn as_granted(pod: &View<Pod>) -> View<Pod> {
    let mut granted = pod.edit();
    let spec = granted.spec.get_or_insert_default();
    for container in spec.init_containers.iter_mut().flatten().chain(&mut spec.containers) {
        let actual = statuses(pod).find(|status| status.name == container.name).and_then(|it| it.resources.clone());
        container.resources = actual.or(container.resources.take());
    }
    let rebuilt = (!have_same_resources(pod, &granted)).then(|| View::of(&Object::from_value(&granted.encode())));
    rebuilt.flatten().unwrap_or_else(|| pod.clone())
}
