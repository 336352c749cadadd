use coracle_api::json::Json;

use crate::columns::{self, Column};
use crate::{Group, Hooks, rules};

pub const GROUP: Group = Group { name: "coordination.k8s.io", kinds: &[("v1/leases", &LEASE)], defaults: &[] };

const LEASE: Hooks = Hooks {
    create_on_update: true,
    unconditional_update: false,
    prepare: |lease, _| rules::drop_fields(lease, &["spec.strategy", "spec.preferredHolder"]),
    validate: |lease| {
        rules::when_given(lease, "spec.leaseDurationSeconds", |seconds| rules::at_least(seconds, 1));
        lease.at("spec.leaseTransitions").not_negative();
    },
    columns: &[
        columns::NAME,
        Column::text("Holder", |lease, _| lease["spec"]["holderIdentity"].text().into()),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};
