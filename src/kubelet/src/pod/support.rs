//! Which fields of a pod's spec this kubelet honours. A pod that sets any other is refused, never run without it.

use coracle_api::json::Json;
use serde_json::Value;

/// Those from `affinity` on are the scheduler's and the API server's business.
const POD: &str = "containers initContainers volumes activeDeadlineSeconds restartPolicy terminationGracePeriodSeconds dnsPolicy dnsConfig hostAliases hostname \
    subdomain hostNetwork hostPID hostIPC enableServiceLinks securityContext readinessGates os overhead \
    affinity nodeName nodeSelector tolerations topologySpreadConstraints schedulerName priority priorityClassName \
    preemptionPolicy serviceAccount imagePullSecrets serviceAccountName automountServiceAccountToken";
const POD_SECURITY: &str =
    "runAsUser runAsGroup runAsNonRoot supplementalGroups fsGroup fsGroupChangePolicy windowsOptions";
const CONTAINER: &str = "name image imagePullPolicy command args workingDir env envFrom ports resources resizePolicy securityContext \
    volumeMounts livenessProbe readinessProbe startupProbe lifecycle stdin stdinOnce tty terminationMessagePath terminationMessagePolicy";
const CONTAINER_SECURITY: &str =
    "runAsUser runAsGroup runAsNonRoot capabilities readOnlyRootFilesystem allowPrivilegeEscalation windowsOptions";

/// Values that ask for nothing.
fn is_neutral(name: &str, value: &Value) -> bool {
    match name {
        "hostUsers" => value == true,
        "mountPropagation" => value == "None",
        "recursiveReadOnly" => value == "Disabled",
        "procMount" => value == "Default",
        "supplementalGroupsPolicy" => value == "Merge",
        "seccompProfile" | "appArmorProfile" => value["type"] == "Unconfined",
        _ => value == false || value.as_object().is_some_and(|fields| fields.is_empty()),
    }
}

/// The paths of the fields that cannot be honoured.
pub fn unsupported(spec: &Value) -> Vec<String> {
    let mut found = Vec::new();
    let mut allow = |path: &str, object: &Value, known: &str| {
        let unknown = object
            .entries()
            .filter(|(name, value)| !known.split(' ').any(|own| own == *name) && !is_neutral(name, value));
        found.extend(unknown.map(|(name, _)| format!("{path}.{name}")));
    };
    allow("spec", spec, POD);
    allow("spec.securityContext", &spec["securityContext"], POD_SECURITY);
    allow("spec", &serde_json::json!({"os": spec["os"]["name"] == "windows"}), "");
    for (index, volume) in spec["volumes"].items().iter().enumerate() {
        let path = format!("spec.volumes[{index}]");
        // An empty source is a volume too, unlike an empty setting.
        allow(
            &path,
            &volume.entries().map(|(name, _)| (name, true)).collect(),
            "name emptyDir hostPath configMap secret downwardAPI projected",
        );
        allow(
            &format!("{path}.emptyDir"),
            &volume["emptyDir"],
            if volume["emptyDir"]["medium"] == "Memory" { "medium sizeLimit" } else { "" },
        );
        for source in volume["projected"]["sources"].items() {
            allow(&format!("{path}.projected.sources"), source, "configMap secret downwardAPI serviceAccountToken");
        }
    }
    for list in ["initContainers", "containers"] {
        for (index, container) in spec[list].items().iter().enumerate() {
            let path = format!("spec.{list}[{index}]");
            let is_sidecar = list == "initContainers" && container["restartPolicy"] == "Always";
            allow(&path, container, &format!("{CONTAINER} {}", if is_sidecar { "restartPolicy" } else { "" }));
            allow(&format!("{path}.lifecycle"), &container["lifecycle"], "postStart preStop");
            for probe in ["livenessProbe", "readinessProbe", "startupProbe"] {
                allow(
                    &format!("{path}.{probe}"),
                    &serde_json::json!({"grpc": !container[probe]["grpc"].is_null()}),
                    "",
                );
            }
            allow(&format!("{path}.securityContext"), &container["securityContext"], CONTAINER_SECURITY);
            allow(&format!("{path}.resources"), &container["resources"], "requests limits");
            allow(&format!("{path}.resources.limits"), &container["resources"]["limits"], "cpu memory");
            // On the host's network, a container's port is a host port as it stands.
            let port_fields = if spec["hostNetwork"].flag() {
                "name containerPort protocol hostPort"
            } else {
                "name containerPort protocol"
            };
            container["ports"].items().iter().for_each(|port| allow(&format!("{path}.ports"), port, port_fields));
            container["volumeMounts"]
                .items()
                .iter()
                .for_each(|mount| allow(&format!("{path}.volumeMounts"), mount, "name mountPath readOnly"));
            for variable in container["env"].items() {
                allow(
                    &format!("{path}.env.valueFrom"),
                    &variable["valueFrom"],
                    "fieldRef resourceFieldRef configMapKeyRef secretKeyRef",
                );
            }
        }
    }
    found.dedup();
    found
}
