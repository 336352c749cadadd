//! A node may change its own Node, and what belongs to it or runs on it, and nothing of another's.

use std::collections::BTreeSet;

use coracle_api::json::Json;
use coracle_api::{Key, Status};
use serde_json::Value;

use super::{Operation, Plugin, Review, certificates};
use crate::access::Attributes;
use coracle_kinds::pod_references::{self, MIRROR, is_mirror};

/// The labels in Kubernetes' own domains that a node may give itself.
const OWN_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];
const NODE_SIGNERS: [&str; 2] = ["kubernetes.io/kubelet-serving", "kubernetes.io/kube-apiserver-client-kubelet"];

pub struct NodeRestriction;

/// The refusal, which reads on from `node "NAME"`.
type Verdict = Result<(), String>;

fn require(holds: bool, refusal: &str) -> Verdict {
    if holds { Ok(()) } else { Err(refusal.to_owned()) }
}

fn node_name<'a>(review: &'a Review) -> Option<&'a str> {
    let user = &review.caller.user;
    user.name.strip_prefix("system:node:").filter(|_| user.in_group("system:nodes"))
}

#[async_trait::async_trait]
impl Plugin for NodeRestriction {
    fn applies(&self, review: &Review) -> bool {
        node_name(review).is_some()
    }

    /// It judges the request as the node sent it, before later plugins add to it.
    async fn mutate(&self, review: &Review, object: &mut Value) -> Result<(), Status> {
        let (node, object) = (node_name(review).unwrap_or_default(), &*object);
        let (old, is_namesake) = (review.old.unwrap_or(&Value::Null), *review.key.name == *node);
        let verdict = match (review.resource.to_string().as_str(), review.subresource) {
            _ if node.is_empty() => Err("has no name".into()),
            ("pods", _) => pod(review, node, object),
            ("nodes", _) if !is_namesake => Err(format!("is not allowed to modify node {:?}", review.key.name)),
            ("nodes", _) if object.is_null() => Ok(()),
            ("nodes", _) => own_node(object, old),
            ("persistentvolumeclaims", "status") => claim_status(object, old),
            ("persistentvolumeclaims", _) => Err("may only update PVC status".into()),
            ("serviceaccounts", "token") => token(review, node, &object["spec"]),
            ("leases.coordination.k8s.io", _) => require(
                is_namesake && *review.key.namespace == *"kube-node-lease",
                "can only access the lease of its own name in \"kube-node-lease\"",
            ),
            ("csinodes.storage.k8s.io", _) => require(is_namesake, "can only access the CSINode of its own name"),
            ("resourceslices.resource.k8s.io", _) => require(
                review.old.unwrap_or(object)["spec"]["nodeName"] == node,
                "can only change its own ResourceSlices",
            ),
            (certificates::REQUESTS, "")
                if old.is_null() && NODE_SIGNERS.contains(&object["spec"]["signerName"].text()) =>
            {
                let name = &review.caller.user.name;
                let is_own = certificates::subject(review, object)?.common_name == *name;
                require(is_own, &format!("can only create a node CSR with CN={name}"))
            }
            _ => Ok(()),
        };
        verdict.map_err(|why| review.forbid(format!("node {node:?} {why}")))
    }
}

fn pod(review: &Review, node: &str, object: &Value) -> Verdict {
    let runs_here = |pod: Option<&Value>, action: &str| {
        let is_here = pod.is_some_and(|pod| pod["spec"]["nodeName"] == node);
        require(is_here, &format!("can only {action} pods with spec.nodeName set to itself"))
    };
    match (review.subresource, review.operation) {
        ("", Operation::Create) => runs_here(Some(object), "create").and_then(|()| mirror_pod(review, node, object)),
        ("", Operation::Delete) => runs_here(review.old, "delete"),
        ("eviction", _) => runs_here(review.find("pods", review.key).as_ref(), "evict"),
        ("status", _) => {
            runs_here(review.old, "update pod status for")?;
            let is_kept = |part: &str, name: &str| review.old.is_some_and(|old| old[part][name] == object[part][name]);
            require(is_kept("metadata", "labels"), "cannot update labels through pod status")?;
            require(is_kept("status", "resourceClaimStatuses"), "cannot update resource claim statuses")
        }
        _ => Err("can only create mirror pods, and delete, evict or report on its own pods".into()),
    }
}

fn mirror_pod(review: &Review, node: &str, pod: &Value) -> Verdict {
    require(is_mirror(pod), &format!("can only create mirror pods, which have the annotation {MIRROR:?}"))?;
    let uid = review.api.store.mirror.get("nodes", &Key::cluster(node)).map(|node| node.meta.uid.clone());
    let is_node = |owner: &Value| {
        ["apiVersion", "kind", "name"].map(|field| owner[field].text()) == ["v1", "Node", node]
            && owner["uid"].as_str() == uid.as_deref()
            && owner["controller"].flag()
            && !owner["blockOwnerDeletion"].flag()
    };
    require(
        matches!(pod["metadata"]["ownerReferences"].items(), [owner] if is_node(owner)),
        "can only create pods with a single controller owner reference set to itself, without blockOwnerDeletion",
    )?;
    let account = pod["spec"].get("serviceAccountName").map(|_| "serviceaccounts");
    match account.or(pod_references::within(&pod["spec"]).first().map(|reference| reference.plural)) {
        Some(plural) => Err(format!("can not create pods that reference {plural}")),
        None => Ok(()),
    }
}

fn is_reserved(label: &str) -> bool {
    let domain = format!(".{}", label.split_once('/').map_or("", |(domain, _)| domain));
    let is_in = |parents: [&str; 2]| parents.iter().any(|parent| domain.ends_with(parent));
    is_in([".kubernetes.io", ".k8s.io"])
        && !is_in([".kubelet.kubernetes.io", ".node.kubernetes.io"])
        && !OWN_LABELS.contains(&label)
}

fn own_node(new: &Value, old: &Value) -> Verdict {
    for (part, name) in [("spec", "taints"), ("metadata", "ownerReferences")] {
        require(old.is_null() || new[part][name] == old[part][name], &format!("is not allowed to modify {name}"))?;
    }
    let (labels, before) = (&new["metadata"]["labels"], &old["metadata"]["labels"]);
    let keys = labels.entries().chain(before.entries()).map(|(key, _)| key.as_str());
    let refused: BTreeSet<_> = keys.filter(|key| labels[key] != before[key] && is_reserved(key)).collect();
    require(refused.is_empty(), &format!("is not allowed to modify labels: {}", Vec::from_iter(refused).join(", ")))
}

fn claim_status(new: &Value, old: &Value) -> Verdict {
    let fixed_part = |claim: &Value| {
        let mut rest = claim.clone();
        ["resourceVersion", "managedFields"].iter().for_each(|name| drop(rest["metadata"].remove(name)));
        for name in ["capacity", "conditions", "allocatedResources", "allocatedResourceStatuses"] {
            rest["status"].remove(name);
        }
        rest
    };
    require(
        fixed_part(new) == fixed_part(old),
        "is not allowed to update fields other than a claim's sizes and conditions",
    )
}

fn token(review: &Review, node: &str, spec: &Value) -> Verdict {
    let bound = &spec["boundObjectRef"];
    require(bound["apiVersion"] == "v1" && bound["kind"] == "Pod", "requested token not bound to a pod")?;
    let pod = review.find("pods", &review.key.sibling(bound["name"].text())).unwrap_or_default();
    let is_own = pod["spec"]["nodeName"] == node && pod["metadata"]["uid"] == bound["uid"];
    require(is_own, "requested token bound to a pod that does not run on it, or without that pod's uid")?;
    require(spec["audiences"].items().len() <= 1, "may only request 0 or 1 audiences")?;

    let audience = spec["audiences"][0].text();
    let permission = Attributes {
        verb: "request-serviceaccounts-token-audience".into(),
        version: "v1".into(),
        resource: audience.into(),
        namespace: review.key.namespace.to_string(),
        name: review.key.name.to_string(),
        ..Attributes::default()
    };
    let is_wanted = pod["spec"]["volumes"].items().iter().any(|volume| wants_audience(review, &pod, volume, audience));
    require(
        is_wanted || review.api.allows(&review.caller.user, &permission),
        &format!("may not request the audience {audience:?}, which none of the pod's volumes asks for"),
    )
}

fn wants_audience(review: &Review, pod: &Value, volume: &Value, audience: &str) -> bool {
    let projected =
        volume["projected"]["sources"].items().iter().filter_map(|source| source.get("serviceAccountToken"));
    let driver = || {
        let generated = || format!("{}-{}", pod["metadata"]["name"].text(), volume["name"].text());
        let claim = volume["persistentVolumeClaim"]["claimName"].as_str().map(str::to_owned);
        let source = match claim.or(volume.get("ephemeral").map(|_| generated())) {
            Some(claim) => {
                let claim = review.find("persistentvolumeclaims", &review.key.sibling(&claim))?;
                review.find("persistentvolumes", &Key::cluster(claim["spec"]["volumeName"].text()))?["spec"].take()
            }
            None => volume.clone(),
        };
        review.find("csidrivers.storage.k8s.io", &Key::cluster(source["csi"]["driver"].as_str()?))
    };
    let driver = driver().unwrap_or_default();
    projected.chain(driver["spec"]["tokenRequests"].items()).any(|request| request["audience"].text() == audience)
}
