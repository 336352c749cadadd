//! Holds pods to the Pod Security Standard that the labels of their namespace choose.

mod standards;

use std::collections::BTreeMap;

use coracle_api::json;
use coracle_api::{Key, Status};
use coracle_kinds::Field;
use serde_json::Value;
use standards::{Level, Standard};

use super::{Plugin, Review};

const LABEL: &str = "pod-security.kubernetes.io/";
const MODES: [&str; 3] = ["enforce", "audit", "warn"];
/// How many of a namespace's pods are checked, for a warning, when its level is raised.
const MAX_EXISTING_PODS: usize = 3000;

/// The kinds that make pods, and where their templates are. They are warned about and never refused.
const TEMPLATES: [(&str, &str); 8] = [
    ("podtemplates", "template"),
    ("replicationcontrollers", "spec.template"),
    ("replicasets.apps", "spec.template"),
    ("deployments.apps", "spec.template"),
    ("statefulsets.apps", "spec.template"),
    ("daemonsets.apps", "spec.template"),
    ("jobs.batch", "spec.template"),
    ("cronjobs.batch", "spec.jobTemplate.spec.template"),
];

pub struct PodSecurity;

fn template_path(review: &Review) -> Option<&'static str> {
    TEMPLATES.iter().find(|(owner, _)| review.creates(owner) || review.updates(owner, "")).map(|(_, path)| *path)
}

/// The standards of `namespace`, in the order of [`MODES`].
fn standards_of(namespace: &Value) -> [Standard; 3] {
    let label = |name: &str| namespace["metadata"]["labels"][format!("{LABEL}{name}")].as_str();
    let [enforce, audit, mut warn] = MODES.map(|mode| {
        let if_unreadable = if mode == "enforce" { Level::Restricted } else { Level::Privileged };
        Standard {
            level: label(mode).map_or(Level::Privileged, |name| Level::named(name).unwrap_or(if_unreadable)),
            minor: label(&format!("{mode}-version")).and_then(minor_of),
        }
    });
    // Whoever makes a Deployment should hear that its pods will be refused.
    if label("warn").is_none() {
        warn = Standard { minor: if label("warn-version").is_some() { warn.minor } else { enforce.minor }, ..enforce };
    }
    [enforce, audit, warn]
}

fn minor_of(version: &str) -> Option<u32> {
    version.strip_prefix("v1.").and_then(|text| text.parse().ok().filter(|minor: &u32| minor.to_string() == text))
}

#[async_trait::async_trait]
impl Plugin for PodSecurity {
    fn applies(&self, review: &Review) -> bool {
        ["pods", "namespaces"].iter().any(|collection| review.creates(collection) || review.updates(collection, ""))
            || review.updates("pods", "ephemeralcontainers")
            || template_path(review).is_some()
    }

    async fn validate(&self, review: &Review, object: &Value) -> Result<(), Status> {
        if review.resource.is("", "namespaces") {
            return check_labels(review, object).map(|()| warn_of_existing_pods(review, object));
        }
        let namespace = review.find("namespaces", &Key::cluster(&review.key.namespace)).unwrap_or_default();
        let [enforce, audit, warn] = standards_of(&namespace);
        let pod = template_path(review).map_or(object, |path| json::lookup(object, path));
        let complaint = |standard: Standard| {
            let faults: Vec<_> =
                standard.violations(pod).iter().map(|(rule, detail)| format!("{rule} ({detail})")).collect();
            (!faults.is_empty()).then(|| format!("PodSecurity \"{standard}\": {}", faults.join(", ")))
        };
        let is_pod = review.resource.is("", "pods");
        if is_pod && review.old.is_some_and(|old| images(old).eq(images(pod))) {
            return Ok(());
        }
        if let Some(complaint) = complaint(audit) {
            review.caller.note_for_audit(format!("{LABEL}audit-violations"), format!("would violate {complaint}"));
        }
        if is_pod {
            review.caller.note_for_audit(format!("{LABEL}enforce-policy"), enforce.to_string());
            complaint(enforce).map_or(Ok(()), |complaint| Err(review.forbid(format!("violates {complaint}"))))?;
        }
        complaint(warn).inspect(|complaint| review.caller.warn(format!("would violate {complaint}")));
        Ok(())
    }
}

/// A running pod is judged again only when it is to run something else.
fn images(pod: &Value) -> impl Iterator<Item = &Value> {
    standards::containers(&pod["spec"]).map(|container| &container["image"])
}

fn check_labels(review: &Review, namespace: &Value) -> Result<(), Status> {
    let findings = Field::inspect(namespace, review.old, None, |namespace| {
        let label = |name: &str| {
            let label = namespace.at("metadata.labels").key(&format!("{LABEL}{name}"));
            Some(label).filter(|label| !label.is_null() && label.value != label.before())
        };
        for mode in MODES {
            if let Some(level) = label(mode).filter(|level| Level::named(level.text()).is_none()) {
                level.invalid("must be one of privileged, baseline, restricted");
            }
            let version = label(&format!("{mode}-version"));
            if let Some(version) = version.filter(|it| it.text() != "latest" && minor_of(it.text()).is_none()) {
                version.invalid("must be \"latest\" or \"v1.x\"");
            }
        }
    });
    if findings.causes.is_empty() {
        Ok(())
    } else {
        Err(Status::invalid("", "Namespace", &review.key.name, &findings.causes))
    }
}

fn warn_of_existing_pods(review: &Review, namespace: &Value) {
    let [new, ..] = standards_of(namespace);
    let Some([old, ..]) = review.old.map(standards_of) else { return };
    if new.level == Level::Privileged || (new.minor == old.minor && new.level <= old.level) {
        return;
    }
    let (name, caller) = (&review.key.name, review.caller);
    let pods = review.api.store.mirror.all("pods", name);
    if pods.len() > MAX_EXISTING_PODS {
        caller.warn(format!("only the first {MAX_EXISTING_PODS} of {} existing pods were checked", pods.len()));
    }
    let mut by_rules: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for pod in pods.iter().take(MAX_EXISTING_PODS) {
        let rules: Vec<_> = new.violations(&pod.value()).into_iter().map(|(rule, _)| rule).collect();
        if !rules.is_empty() {
            by_rules.entry(rules.join(", ")).or_default().push(&pod.meta.key.name);
        }
    }
    for (rules, pods) in by_rules {
        caller.warn(format!("existing pods in namespace {name:?} violate the new PodSecurity enforce level \"{new}\""));
        caller.warn(match pods.len() - 1 {
            0 => format!("{}: {rules}", pods[0]),
            1 => format!("{} (and 1 other pod): {rules}", pods[0]),
            others => format!("{} (and {others} other pods): {rules}", pods[0]),
        });
    }
}
