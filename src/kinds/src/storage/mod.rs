mod attachment;
mod classes;
mod csi;

use coracle_api::json::Json;

use crate::Group;

pub const GROUP: Group = Group {
    name: "storage.k8s.io",
    kinds: &[
        ("v1/csidrivers", &csi::DRIVER),
        ("v1/csinodes", &csi::NODE),
        ("v1/csistoragecapacities", &csi::CAPACITY),
        ("v1/storageclasses", &classes::STORAGE_CLASS),
        ("v1/volumeattachments", &attachment::HOOKS),
        ("v1/volumeattributesclasses", &classes::ATTRIBUTES_CLASS),
    ],
    defaults: &[
        ("storage.v1.CSIDriverSpec", csi::driver_defaults),
        ("storage.v1.StorageClass", |class| {
            class.or_set("reclaimPolicy", "Delete");
            class.or_set("volumeBindingMode", "Immediate");
        }),
    ],
};

/// For a map of a driver's own keys and values.
fn limit_size(map: &crate::Field) {
    const LIMIT: usize = 256 << 10;
    if map.entries().map(|(key, value)| key.len() + value.text().len()).sum::<usize>() > LIMIT {
        map.too_long(LIMIT);
    }
}
