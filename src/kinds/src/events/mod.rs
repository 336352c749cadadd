use crate::Group;

pub const GROUP: Group = Group { name: "events.k8s.io", kinds: &[], defaults: &[] };
