mod controller_revision;
mod daemon_set;
mod deployment;
mod replica_set;
mod stateful_set;
mod workload;

use coracle_api::json::Json;

use crate::Group;
use crate::columns::{self, Column};

pub const GROUP: Group = Group {
    name: "apps",
    kinds: &[
        ("v1/controllerrevisions", &controller_revision::HOOKS),
        ("v1/daemonsets", &daemon_set::HOOKS),
        ("v1/deployments", &deployment::HOOKS),
        ("v1/replicasets", &replica_set::HOOKS),
        ("v1/statefulsets", &stateful_set::HOOKS),
    ],
    defaults: &[
        ("apps.v1.DaemonSetSpec", daemon_set::defaults),
        ("apps.v1.StatefulSetSpec", stateful_set::defaults),
        ("apps.v1.DeploymentSpec", deployment::defaults),
        ("apps.v1.ReplicaSetSpec", |spec| spec.or_set("replicas", 1)),
    ],
};

pub const CONTAINERS: Column = Column::text("Containers", |owner, _| {
    columns::join_field(&owner["spec"]["template"]["spec"]["containers"], "name").into()
})
.wide();
pub const IMAGES: Column = Column::text("Images", |owner, _| {
    columns::join_field(&owner["spec"]["template"]["spec"]["containers"], "image").into()
})
.wide();
pub const SELECTOR: Column = Column::text("Selector", |owner, _| columns::selector(&owner["spec"]["selector"])).wide();
