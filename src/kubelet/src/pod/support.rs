//! Which fields of a pod's spec this kubelet honours. A pod that sets any other is refused, never run without it.

use coracle_api::json::Json;
use coracle_runtime::Features;
use serde_json::Value;

/// Those from `affinity` on are the scheduler's and the API server's business.
const POD: &str = "containers initContainers ephemeralContainers volumes activeDeadlineSeconds restartPolicy \
    terminationGracePeriodSeconds dnsPolicy dnsConfig hostAliases hostname subdomain setHostnameAsFQDN hostNetwork \
    hostPID hostIPC hostUsers shareProcessNamespace enableServiceLinks securityContext readinessGates os overhead \
    resources imagePullSecrets runtimeClassName resourceClaims \
    affinity nodeName nodeSelector tolerations topologySpreadConstraints schedulerName priority priorityClassName \
    preemptionPolicy serviceAccount serviceAccountName automountServiceAccountToken";
const POD_SECURITY: &str = "runAsUser runAsGroup runAsNonRoot supplementalGroups supplementalGroupsPolicy fsGroup \
    fsGroupChangePolicy sysctls seccompProfile appArmorProfile windowsOptions";
const VOLUME: &str =
    "name emptyDir hostPath configMap secret downwardAPI projected persistentVolumeClaim ephemeral nfs csi";
const PROJECTION: &str = "configMap secret downwardAPI serviceAccountToken clusterTrustBundle";
const CONTAINER: &str = "name image imagePullPolicy command args workingDir env envFrom ports resources resizePolicy \
    securityContext volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle stdin stdinOnce tty \
    terminationMessagePath terminationMessagePolicy targetContainerName";
const CONTAINER_SECURITY: &str = "runAsUser runAsGroup runAsNonRoot capabilities privileged procMount \
    readOnlyRootFilesystem allowPrivilegeEscalation seccompProfile appArmorProfile windowsOptions";
const VARIABLE_SOURCE: &str = "fieldRef resourceFieldRef configMapKeyRef secretKeyRef";
pub const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

/// A field that cannot be honoured.
#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub path: String,
    /// Set if only this ephemeral container is held up.
    pub ephemeral: Option<String>,
}

impl Refusal {
    pub fn is_of_selinux(&self) -> bool {
        self.path.contains(".securityContext.seLinux")
    }
}

fn is_medium_known(medium: &str) -> bool {
    ["", "Memory", "HugePages"].contains(&medium) || medium.starts_with("HugePages-")
}

/// The paths of the fields of `object` that are not `known`, and ask for something.
fn unknown(path: &str, object: &Value, known: &str) -> Vec<String> {
    let is_neutral = |value: &Value| value == false || value.as_object().is_some_and(|fields| fields.is_empty());
    let others =
        object.entries().filter(|(name, value)| !known.split(' ').any(|own| own == *name) && !is_neutral(value));
    others.map(|(name, _)| format!("{path}.{name}")).collect()
}

fn of_volume(path: &str, volume: &Value) -> Vec<String> {
    // An empty source is a volume too, unlike an empty setting.
    let mut found = unknown(path, &volume.entries().map(|(name, _)| (name, true)).collect(), VOLUME);
    found.extend((!is_medium_known(volume["emptyDir"]["medium"].text())).then(|| format!("{path}.emptyDir.medium")));
    for (index, source) in volume["projected"]["sources"].items().iter().enumerate() {
        found.extend(unknown(&format!("{path}.projected.sources[{index}]"), source, PROJECTION));
    }
    found
}

fn of_container(path: &str, container: &Value, may_be_sidecar: bool) -> Vec<String> {
    let is_sidecar = may_be_sidecar && container["restartPolicy"] == "Always";
    let mut found = unknown(path, container, &format!("{CONTAINER} {}", if is_sidecar { "restartPolicy" } else { "" }));
    let parts = [
        ("lifecycle", "postStart preStop"),
        ("securityContext", CONTAINER_SECURITY),
        ("resources", "requests limits claims"),
    ];
    found.extend(parts.iter().flat_map(|(part, known)| unknown(&format!("{path}.{part}"), &container[part], known)));
    for (index, variable) in container["env"].items().iter().enumerate() {
        found.extend(unknown(&format!("{path}.env[{index}].valueFrom"), &variable["valueFrom"], VARIABLE_SOURCE));
    }
    found
}

/// What the pod needs and this node's runtime lacks.
pub fn beyond_runtime(spec: &Value, features: &Features) -> Option<&'static str> {
    if spec["hostUsers"] == false && !features.own_users {
        Some("spec.hostUsers: false needs the built-in runtime and Linux 6.3; remove it, or use another node")
    } else if spec["securityContext"]["supplementalGroupsPolicy"] == "Strict" && !features.only_given_groups {
        Some("this node's runtime does not support supplementalGroupsPolicy: Strict; upgrade it, or use Merge")
    } else {
        None
    }
}

pub fn unsupported(spec: &Value) -> Vec<Refusal> {
    let mut whole =
        [unknown("spec", spec, POD), unknown("spec.securityContext", &spec["securityContext"], POD_SECURITY)].concat();
    for (index, volume) in spec["volumes"].items().iter().enumerate() {
        whole.extend(of_volume(&format!("spec.volumes[{index}]"), volume));
    }
    let mut found: Vec<_> = whole.into_iter().map(|path| Refusal { path, ephemeral: None }).collect();
    for list in CONTAINER_LISTS {
        for (index, container) in spec[list].items().iter().enumerate() {
            let ephemeral = (list == "ephemeralContainers").then(|| container["name"].text().to_owned());
            let paths = of_container(&format!("spec.{list}[{index}]"), container, list == "initContainers");
            found.extend(paths.into_iter().map(|path| Refusal { path, ephemeral: ephemeral.clone() }));
        }
    }
    found
}
