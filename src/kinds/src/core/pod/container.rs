//! The rules for a pod's containers, of all three sorts.

use std::collections::{HashMap, HashSet};

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use super::{all_containers, environment, security};
use crate::Field;
use crate::core::{network, resources};

const LIFE_FIELDS: &[&str] = &["lifecycle", "livenessProbe", "readinessProbe", "startupProbe"];

/// What containers may refer to.
pub struct Surroundings<'a> {
    pub spec: &'a Value,
    /// The volumes that are valid, by name.
    pub volumes: HashMap<&'a str, &'a Value>,
    pub claims: HashSet<&'a str>,
}

pub fn validate_all(spec: &Field, pod: &Surroundings) {
    let [regular, init, ephemeral] = ["containers", "initContainers", "ephemeralContainers"].map(|name| spec.at(name));
    regular.need();
    for container in regular.each() {
        common(&container, pod);
        life(&container, pod);
    }
    host_ports(regular.each());
    for container in init.each() {
        common(&container, pod);
        if container["restartPolicy"] == "Always" {
            life(&container, pod);
        } else {
            container.forbid_all(LIFE_FIELDS, "may not be set for init containers without restartPolicy=Always");
        }
        // Init containers run in turn, so each is checked as a list of one.
        host_ports([container.reported_as(format!("{}[0]", init.path))].into_iter());
    }
    let targets: HashSet<_> = regular.items().iter().chain(init.items()).map(|other| &other["name"]).collect();
    for container in ephemeral.each() {
        common(&container, pod);
        debugging(&container, &targets);
    }
    let named_init =
        init.each().filter(|container| container["name"] != "" || regular.items().iter().any(|it| it["name"] == ""));
    Field::all_distinct(regular.each().chain(named_init).chain(ephemeral.each()).map(|container| container.at("name")));
    warn_of_shared_ports(spec);
}

fn debugging(container: &Field, targets: &HashSet<&Value>) {
    const WHY: &str = "cannot be set for an Ephemeral Container";
    if let Some(target) = container.given("targetContainerName").filter(|target| !targets.contains(target.value)) {
        target.not_found();
    }
    container.forbid_all(LIFE_FIELDS, WHY);
    container.forbid_all(&["ports", "resizePolicy"], WHY);
    if container["resources"].entries().next().is_some() {
        container.at("resources").forbidden(WHY);
    }
    container.at("volumeMounts").each().for_each(|mount| mount.forbid_all(&["subPath", "subPathExpr"], WHY));
}

fn common(container: &Field, pod: &Surroundings) {
    container.at("name").check_needed(names::dns_label);
    container.at("image").need();
    container.at("terminationMessagePolicy").one_of_needed(&["File", "FallbackToLogsOnError"]);
    container.at("imagePullPolicy").one_of_needed(&["Always", "IfNotPresent", "Never"]);
    ports(&container.at("ports"));
    environment::validate(container);
    mounts(container, pod);
    devices(container, pod);
    resources::requirements(&container.at("resources"), false);
    claims(&container.at("resources.claims"), pod);
    resize_policy(&container.at("resizePolicy"), pod);
    container.given("securityContext").inspect(|context| security::container(context, pod.spec));
}

fn ports(ports: &Field) {
    for port in ports.each() {
        port.at("name").check_optional(names::port_name);
        match port.at("containerPort") {
            missing if missing.int() == 0 => missing.required(""),
            number => network::port_number(&number),
        }
        port.given("hostPort").inspect(network::port_number);
        port.at("protocol").one_of_needed(network::PROTOCOLS);
    }
    Field::all_distinct(
        ports.each().map(|port| port.at("name")).filter(|name| names::port_name(name.text()).is_none()),
    );
}

fn host_ports<'a>(containers: impl Iterator<Item = Field<'a>>) {
    let mut taken = HashSet::new();
    for port in containers.flat_map(|container| container.at("ports").each()) {
        let identity = ["protocol", "hostIP", "hostPort"].map(|name| &port.value[name]);
        if let Some(number) = port.given("hostPort").filter(|_| !taken.insert(identity)) {
            number.duplicate();
        }
    }
}

fn warn_of_shared_ports(spec: &Field) {
    let (mut by_number, mut by_name) = (HashMap::new(), HashMap::new());
    for port in all_containers(spec).flat_map(|container| container.at("ports").each()) {
        let [number, protocol, name, host_ip, host_port] =
            ["containerPort", "protocol", "name", "hostIP", "hostPort"].map(|name| &port.value[name]);
        if !host_ip.is_null() && host_port.is_null() {
            port.warn("hostIP set without hostPort");
        }
        match by_number.insert((number, protocol), port.clone()) {
            Some(other) if other["hostPort"] == *host_port && other["hostIP"] == *host_ip => {
                port.warn(format!("duplicate port definition with {}", other.path));
            }
            Some(other) if host_port.is_null() || other["hostPort"].is_null() => {
                port.warn(format!("overlapping port definition with {}", other.path));
            }
            _ => {}
        }
        let first = by_name.entry(name).or_insert_with(|| port.path.clone());
        if !name.is_null() && *first != port.path {
            port.warn(format!(
                "duplicate port name {name} with {first}, which is the one that Services and probes use"
            ));
        }
    }
}

fn values_of<'a>(list: &'a Value, name: &str) -> HashSet<&'a str> {
    list.items().iter().map(|item| item[name].text()).collect()
}

fn mounts(container: &Field, pod: &Surroundings) {
    let (list, devices) = (container.at("volumeMounts"), &container["volumeDevices"]);
    let (device_names, mut paths) = (values_of(devices, "name"), values_of(devices, "devicePath"));
    for mount in list.each() {
        let (name, path) = (mount.at("name"), mount.at("mountPath"));
        mount.need_all(&["name", "mountPath"]);
        if !pod.volumes.contains_key(name.text()) {
            name.not_found();
        }
        if device_names.contains(name.text()) {
            name.invalid("must not already exist in volumeDevices");
        }
        if !paths.insert(path.text()) {
            path.invalid("must be unique among volumeMounts and volumeDevices");
        }
        if !mount["subPath"].is_null() && !mount["subPathExpr"].is_null() {
            mount.at("subPathExpr").invalid("subPathExpr and subPath are mutually exclusive");
        }
        mount_options(&mount.reported_as(&list.path), container["securityContext"]["privileged"].flag());
    }
}

fn mount_options(mount: &Field, privileged: bool) {
    mount.at("subPath").check(names::descending_path);
    mount.at("subPathExpr").check(names::descending_path);
    let (propagation, recursive) = (mount.at("mountPropagation"), mount.at("recursiveReadOnly"));
    propagation.one_of_given(&["Bidirectional", "HostToContainer", "None"]);
    if propagation.text() == "Bidirectional" && !privileged {
        propagation.forbidden("Bidirectional mount propagation is available only to privileged containers");
    }
    recursive.one_of_given(&["Disabled", "Enabled", "IfPossible"]);
    let is_sealed = mount["readOnly"].flag() && propagation.as_str().is_none_or(|mode| mode == "None");
    if matches!(recursive.text(), "Enabled" | "IfPossible") && !is_sealed {
        recursive.forbidden("may only be specified when readOnly is true and mountPropagation is None or unset");
    }
}

fn devices(container: &Field, pod: &Surroundings) {
    let mounts = &container["volumeMounts"];
    let (mut used_names, mut paths) = (values_of(mounts, "name"), values_of(mounts, "mountPath"));
    for device in container.at("volumeDevices").each() {
        let (name, path) = (device.at("name"), device.at("devicePath"));
        device.need_all(&["name", "devicePath"]);
        match pod.volumes.get(name.text()) {
            None => name.not_found(),
            Some(volume) if volume.get("persistentVolumeClaim").or(volume.get("ephemeral")).is_some() => {}
            Some(_) => {
                name.invalid("can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode")
            }
        }
        path.check(names::no_backsteps);
        for (field, seen) in [(name, &mut used_names), (path, &mut paths)] {
            if !seen.insert(field.text()) {
                field.invalid("must be unique among volumeMounts and volumeDevices");
            }
        }
    }
}

/// A claim may be named once as a whole, or once for each of its requests.
pub fn claims(list: &Field, pod: &Surroundings) {
    let mut seen: HashMap<&str, HashSet<&str>> = HashMap::new();
    for claim in list.each() {
        let (name, request) = (claim.at("name").reported_as(&claim.path), claim.at("request"));
        if name.need().is_none() {
            continue;
        }
        request.check_optional(names::dns_label);
        let requests = seen.entry(name.text()).or_default();
        let overlaps = requests.contains("") || (request.is_empty() && !requests.is_empty());
        if !requests.insert(request.text()) || overlaps {
            name.duplicate();
        }
        if !pod.claims.contains(name.text()) {
            name.not_found();
        }
    }
}

fn resize_policy(list: &Field, pod: &Surroundings) {
    Field::all_distinct(list.each().map(|policy| policy.at("resourceName").reported_as(&policy.path)));
    for policy in list.each() {
        let [resource, restart] = ["resourceName", "restartPolicy"].map(|name| policy.at(name).reported_as(&list.path));
        resource.one_of_needed(&["cpu", "memory"]);
        restart.one_of_needed(&["NotRequired", "RestartContainer"]);
        if pod.spec["restartPolicy"] == "Never" && restart.text() != "NotRequired" {
            restart.invalid("must be 'NotRequired' when `restartPolicy` is 'Never'");
        }
    }
}

/// Hooks and probes.
fn life(container: &Field, pod: &Surroundings) {
    for hook in ["lifecycle.postStart", "lifecycle.preStop"].iter().filter_map(|name| container.given(name)) {
        handler(&hook, "sleep", pod);
    }
    for (name, probe) in LIFE_FIELDS[1..].iter().filter_map(|name| Some((*name, container.given(name)?))) {
        handler(&probe, "grpc", pod);
        for name in ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"] {
            probe.at(name).not_negative();
        }
        let grace = probe.given("terminationGracePeriodSeconds");
        if name == "readinessProbe" {
            grace.inspect(|grace| grace.invalid("must not be set for readinessProbes"));
        } else {
            grace.inspect(Field::positive);
            if probe["successThreshold"] != 1 {
                probe.at("successThreshold").invalid("must be 1");
            }
        }
    }
}

/// `fourth` is the action that only probes have, or only hooks.
fn handler(handler: &Field, fourth: &str, pod: &Surroundings) {
    let mut actions =
        ["exec", "httpGet", "tcpSocket", fourth].into_iter().filter_map(|name| Some((name, handler.given(name)?)));
    match actions.next() {
        None => handler.required("must specify a handler type"),
        Some(("exec", action)) => action.need_all(&["command"]),
        Some(("httpGet", action)) => http_get(&action),
        Some(("sleep", action)) => {
            let grace = pod.spec["terminationGracePeriodSeconds"].int();
            action.at("seconds").reported_as(&action.path).in_range(0..=grace);
        }
        Some((_, action)) => network::port_number_or_name(&action.at("port")),
    }
    actions.for_each(|(_, extra)| extra.forbidden("may not specify more than 1 handler type"));
}

fn http_get(action: &Field) {
    network::port_number_or_name(&action.at("port"));
    action.at("scheme").one_of(&["HTTP", "HTTPS"]);
    let headers = action.at("httpHeaders");
    for name in headers.each().map(|header| header.at("name").reported_as(&headers.path)) {
        if name.is_empty() || !name.text().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            name.invalid("a valid HTTP header must hold only letters, digits and '-'");
        }
    }
}
