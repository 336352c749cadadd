//! Accessors that hide the chains of `Option` in the generated types.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::IntOrString;
use crate::types::{apps::v1 as apps, batch::v1 as batch, core::v1 as core, policy::v1 as policy};

pub trait OrEmpty {
    type Target: ?Sized;
    /// The value, or its zero value when it is absent.
    fn or_empty(&self) -> &Self::Target;
}

impl<T> OrEmpty for Option<Vec<T>> {
    type Target = [T];
    fn or_empty(&self) -> &[T] {
        self.as_deref().unwrap_or_default()
    }
}

impl OrEmpty for Option<String> {
    type Target = str;
    fn or_empty(&self) -> &str {
        self.as_deref().unwrap_or_default()
    }
}

macro_rules! or_empty {
    ($($type:ty),* $(,)?) => {$(
        impl OrEmpty for Option<$type> {
            type Target = $type;
            fn or_empty(&self) -> &$type {
                static EMPTY: LazyLock<$type> = LazyLock::new(Default::default);
                self.as_ref().unwrap_or(&EMPTY)
            }
        }
    )*};
}

or_empty!(
    BTreeMap<String, String>,
    BTreeMap<String, crate::QuantityText>,
    BTreeMap<String, crate::ByteString>,
    crate::meta::ObjectMeta,
    apps::DaemonSetSpec,
    apps::DaemonSetStatus,
    apps::DaemonSetUpdateStrategy,
    apps::DeploymentSpec,
    apps::DeploymentStatus,
    apps::DeploymentStrategy,
    apps::ReplicaSetSpec,
    apps::ReplicaSetStatus,
    apps::RollingUpdateDaemonSet,
    apps::RollingUpdateDeployment,
    apps::StatefulSetSpec,
    apps::StatefulSetStatus,
    apps::StatefulSetUpdateStrategy,
    batch::CronJobSpec,
    batch::CronJobStatus,
    batch::JobSpec,
    batch::JobStatus,
    batch::UncountedTerminatedPods,
    core::Affinity,
    core::Capabilities,
    core::ContainerState,
    core::NamespaceSpec,
    core::NamespaceStatus,
    core::NodeAffinity,
    core::NodeSpec,
    core::NodeStatus,
    core::PersistentVolumeClaimSpec,
    core::PersistentVolumeClaimStatus,
    core::PersistentVolumeSpec,
    core::PersistentVolumeStatus,
    core::PodAffinity,
    core::PodAntiAffinity,
    core::PodSecurityContext,
    core::PodSpec,
    core::PodStatus,
    core::PodTemplateSpec,
    core::ReplicationControllerSpec,
    core::ResourceRequirements,
    core::SecurityContext,
    core::ServiceSpec,
    core::VolumeResourceRequirements,
    policy::PodDisruptionBudgetSpec,
    policy::PodDisruptionBudgetStatus,
);

/// Resolves a count or a percentage of `total`.
pub fn scaled(value: Option<&IntOrString>, total: i32, round_up: bool) -> i32 {
    match value {
        Some(IntOrString::Int(count)) => *count,
        Some(IntOrString::String(text)) => {
            let percent = i64::from(text.trim_end_matches('%').parse::<i32>().unwrap_or(0));
            let share = (percent * i64::from(total) + if round_up { 99 } else { 0 }) / 100;
            share.try_into().unwrap_or(i32::MAX)
        }
        None => 0,
    }
}
