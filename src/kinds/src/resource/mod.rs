//! Dynamic resource allocation.

mod claim;
mod claim_status;
mod devices;
mod selector_scope;
mod slice;

use coracle_api::json::Json;
use serde_json::Value;

use crate::{Group, Hooks, columns, rules};

pub const GROUP: Group = Group {
    name: "resource.k8s.io",
    kinds: &[
        ("v1/deviceclasses", &DEVICE_CLASS),
        ("v1/resourceclaims", &claim::CLAIM),
        ("v1/resourceclaimtemplates", &claim::TEMPLATE),
        ("v1/resourceslices", &slice::HOOKS),
    ],
    defaults: &[
        ("resource.v1.DeviceSubRequest", request_defaults),
        ("resource.v1.ExactDeviceRequest", request_defaults),
    ],
};

const COMMON: Hooks = Hooks { returns_deleted: true, columns: &[columns::NAME, columns::AGE], ..Hooks::PLAIN };

const DEVICE_CLASS: Hooks = Hooks {
    generation: &["spec"],
    prepare: |class, _| rules::drop_fields(class, &["spec.extendedResourceName"]),
    validate: |class| {
        devices::selectors(&class.at("spec.selectors"));
        devices::configurations(&class.at("spec.config"), devices::MAX_ITEMS);
    },
    ..COMMON
};

fn request_defaults(request: &mut Value) {
    request.or_set("allocationMode", "ExactCount");
    if request["allocationMode"] == "ExactCount" {
        request.or_set("count", 1);
    }
}
