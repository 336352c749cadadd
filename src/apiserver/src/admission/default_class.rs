//! An object that names no class gets the one that is marked as the default.

use std::cmp::Reverse;

use coracle_api::json::Json;
use coracle_api::{Status, quota};
use serde_json::Value;

use super::{Plugin, Review};

pub struct DefaultClass {
    objects: &'static str,
    classes: &'static str,
    /// The field of the spec that names the class, and the annotation that did before it.
    field: &'static str,
    annotation: &'static str,
    /// The annotations that make a class the default.
    marks: &'static [&'static str],
}

pub const STORAGE: DefaultClass = DefaultClass {
    objects: "persistentvolumeclaims",
    classes: "storageclasses.storage.k8s.io",
    field: "storageClassName",
    annotation: quota::CLASS_ANNOTATION,
    marks: &["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"],
};

pub const INGRESS: DefaultClass = DefaultClass {
    objects: "ingresses.networking.k8s.io",
    classes: "ingressclasses.networking.k8s.io",
    field: "ingressClassName",
    annotation: "kubernetes.io/ingress.class",
    marks: &["ingressclass.kubernetes.io/is-default-class"],
};

#[async_trait::async_trait]
impl Plugin for DefaultClass {
    fn applies(&self, review: &Review) -> bool {
        review.creates(self.objects)
    }

    async fn mutate(&self, review: &Review, object: &mut Value) -> Result<(), Status> {
        if object["metadata"].get("annotations").is_some_and(|given| given.get(self.annotation).is_some()) {
            return Ok(());
        }
        let classes = review.all(self.classes, "");
        let is_marked = |metadata: &&Value| self.marks.iter().any(|mark| metadata["annotations"][mark] == "true");
        let marked = classes.iter().map(|class| &class["metadata"]).filter(is_marked);
        if let Some(newest) = marked.min_by_key(|it| (Reverse(it["creationTimestamp"].text()), it["name"].text())) {
            object["spec"].or_set(self.field, newest["name"].clone());
        }
        Ok(())
    }
}
