mod deployment;
mod replica_set;

use coracle_api::json::Json;

use crate::Group;
use crate::columns::{self, Column};

pub const GROUP: Group = Group {
    name: "apps",
    kinds: &[("v1/deployments", &deployment::HOOKS), ("v1/replicasets", &replica_set::HOOKS)],
    defaults: &[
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
