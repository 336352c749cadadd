//! Selectors, and the filter that they make together.

mod fields;
mod labels;

pub use fields::FieldSelector;
pub use labels::LabelSelector;

use crate::{Change, Object};

/// Which objects of a collection a list or watch is about.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Empty for all namespaces.
    pub namespace: String,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
}

impl Filter {
    pub fn namespace(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..Self::default() }
    }

    pub fn matches(&self, object: &Object) -> bool {
        (self.namespace.is_empty() || *self.namespace == *object.meta.key.namespace)
            && self.labels.matches(&object.meta.labels)
            && self.fields.matches(object)
    }

    /// The change as a watcher sees it: an object that comes to match is new, one that stops matching is deleted.
    pub fn narrow(&self, change: &Change) -> Option<Change> {
        let before = change.before.clone().filter(|before| self.matches(before));
        if change.deleted {
            return before.map(|_| change.clone());
        }
        if self.matches(&change.object) {
            return Some(Change { before, object: change.object.clone(), deleted: false });
        }
        before.map(|before| Change { object: before.restamped(change.revision()), before: Some(before), deleted: true })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Resource;

    #[test]
    fn an_object_that_stops_matching_is_deleted_for_the_watcher() {
        let pod = |node: &str, revision: &str| {
            Object::from_value(
                &json!({"metadata": {"name": "a", "resourceVersion": revision}, "spec": {"nodeName": node}}),
            )
        };
        let fields = FieldSelector::parse("spec.nodeName=,spec.hostNetwork=false", Resource::named("v1", "pods"));
        let filter = Filter { fields: fields.unwrap(), ..Filter::default() };
        let seen =
            filter.narrow(&Change { before: Some(pod("", "1")), object: pod("n", "2"), deleted: false }).unwrap();
        assert!(seen.deleted);
        assert_eq!(seen.object.value(), pod("", "2").value());
    }
}
