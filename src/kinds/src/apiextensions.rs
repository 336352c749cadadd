//! The defaults of a CustomResourceDefinition. Its other rules are in `coracle-custom`.

use coracle_api::json::Json;
use serde_json::json;

use crate::Group;

pub const GROUP: Group = Group {
    name: "apiextensions.k8s.io",
    kinds: &[],
    defaults: &[
        ("apiextensions.v1.CustomResourceDefinitionSpec", |spec| {
            let kind = spec["names"]["kind"].text().to_owned();
            if !kind.is_empty() {
                spec["names"].or_set("singular", kind.to_lowercase());
                spec["names"].or_set("listKind", kind + "List");
            }
            spec.or_set("conversion", json!({"strategy": "None"}));
        }),
        ("apiextensions.v1.ServiceReference", |service| service.or_set("port", 443)),
    ],
};
