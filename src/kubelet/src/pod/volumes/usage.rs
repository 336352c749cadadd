//! How full a pod's volumes are.

use std::os::unix::fs::MetadataExt;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Pod;
use coracle_host::files::{self, DiskUsage};

use crate::Kubelet;
use crate::machine::{self, Space};
use crate::pod::Files;

pub struct VolumeUsage {
    pub name: String,
    /// The name of its claim, if it has one.
    pub claim: Option<String>,
    pub used: DiskUsage,
    /// Of the file system that it is on.
    pub space: Space,
}

impl Kubelet {
    /// Host paths and block devices are left out. This blocks.
    pub fn volume_usage(&self, pod: &Pod) -> Vec<VolumeUsage> {
        let files = Files::of(&self.config, pod.metadata.uid.or_empty());
        let measure = |volume: &coracle_api::types::core::v1::Volume| {
            let (path, claim) =
                (files.volume(&volume.name), coracle_api::volume::claim_name(pod.metadata.name.or_empty(), volume));
            let is_own_file_system = path.metadata().ok()?.dev() != path.parent()?.metadata().ok()?.dev();
            let space = machine::space(&path);
            let used = if is_own_file_system || claim.is_some() { space.used() } else { files::disk_usage(&path) };
            Some(VolumeUsage { name: volume.name.clone(), claim, used, space })
        };
        pod.spec.or_empty().volumes.or_empty().iter().filter_map(measure).collect()
    }
}
