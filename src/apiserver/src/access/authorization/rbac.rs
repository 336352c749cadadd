//! Roles by name, and bindings by whom they name, so that a request looks only at its own user's rules.

use std::ops::ControlFlow;
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Key, Object, User};
use coracle_store::Mirror;
use foldhash::HashMap;

use super::index::{Index, Indexed};
use super::{Decision, Rule};
use crate::access::Attributes;
use crate::access::authentication::service_account;

pub struct Rbac {
    cluster_roles: Indexed<Roles>,
    roles: Indexed<Roles>,
    cluster_bindings: Indexed<Bindings>,
    bindings: Indexed<Bindings>,
}

impl Default for Rbac {
    fn default() -> Self {
        Self {
            cluster_roles: Indexed::of("clusterroles.rbac.authorization.k8s.io"),
            roles: Indexed::of("roles.rbac.authorization.k8s.io"),
            cluster_bindings: Indexed::of("clusterrolebindings.rbac.authorization.k8s.io"),
            bindings: Indexed::of("rolebindings.rbac.authorization.k8s.io"),
        }
    }
}

impl Rbac {
    /// A key without a namespace names a ClusterRole.
    pub fn role(&self, mirror: &Arc<Mirror>, key: &Key) -> Option<Arc<[Rule]>> {
        let roles = if key.namespace.is_empty() { &self.cluster_roles } else { &self.roles };
        roles.read(mirror).0.get(key).cloned()
    }

    /// Shows `visit` the rules of each grant that `user` has in `namespace`.
    /// If it never breaks off, the result says which roles are bound but missing.
    fn visit<T>(
        &self,
        mirror: &Arc<Mirror>,
        user: &User,
        namespace: &str,
        mut visit: impl FnMut(&Grant, &[Rule]) -> ControlFlow<T>,
    ) -> ControlFlow<T, String> {
        let mut missing = Vec::new();
        let local = Some((&self.bindings, namespace)).filter(|_| !namespace.is_empty());
        for (bindings, namespace) in [(&self.cluster_bindings, "")].into_iter().chain(local) {
            let bindings = bindings.read(mirror);
            for grant in bindings.0.get(namespace).into_iter().flat_map(|subjects| subjects.grants_of(user)) {
                match (self.role(mirror, &grant.role), &grant.role) {
                    (Some(rules), _) => visit(grant, &rules)?,
                    (None, Key { namespace, name }) => {
                        let kind = if namespace.is_empty() { "clusterrole" } else { "role" };
                        missing.push(format!("{kind}.rbac.authorization.k8s.io {name:?} not found"));
                    }
                }
            }
        }
        ControlFlow::Continue(if missing.len() > 1 { format!("[{}]", missing.join(", ")) } else { missing.concat() })
    }

    pub fn authorize(&self, mirror: &Arc<Mirror>, user: &User, attributes: &Attributes) -> Decision {
        let action = attributes.into();
        let search = self.visit(mirror, user, &attributes.namespace, |grant, rules| {
            let is_allowed = rules.iter().any(|rule| rule.allows(action));
            if is_allowed { ControlFlow::Break(grant.reason.clone()) } else { ControlFlow::Continue(()) }
        });
        match search {
            ControlFlow::Break(reason) => Ok(Some(reason)),
            ControlFlow::Continue(missing) if missing.is_empty() => Err(missing),
            ControlFlow::Continue(missing) => Err(format!("RBAC: {missing}")),
        }
    }

    /// Every rule that `user` has in `namespace`, and which roles are bound but missing.
    pub fn rules(&self, mirror: &Arc<Mirror>, user: &User, namespace: &str) -> (Vec<Rule>, String) {
        let mut all = Vec::new();
        let missing = self.visit(mirror, user, namespace, |_, rules| {
            all.extend_from_slice(rules);
            ControlFlow::<()>::Continue(())
        });
        (all, missing.continue_value().unwrap_or_default())
    }
}

#[derive(Default)]
struct Roles(HashMap<Key, Arc<[Rule]>>);

impl Index for Roles {
    fn add(&mut self, role: &Object) {
        self.0.insert(role.meta.key.clone(), Rule::all_of(&role.value()).into());
    }

    fn remove(&mut self, role: &Object) {
        self.0.remove(&role.meta.key);
    }
}

/// By namespace.
#[derive(Default)]
struct Bindings(HashMap<Arc<str>, Subjects>);

/// A service account counts as the user of its name.
#[derive(Default)]
struct Subjects {
    users: HashMap<String, Vec<Grant>>,
    groups: HashMap<String, Vec<Grant>>,
}

/// A role that one binding gives to one subject.
struct Grant {
    binding: Arc<str>,
    role: Key,
    reason: Arc<str>,
}

impl Subjects {
    fn grants_of<'a>(&'a self, user: &'a User) -> impl Iterator<Item = &'a Grant> {
        self.users
            .get(&user.name)
            .into_iter()
            .chain(user.groups.iter().flat_map(|name| self.groups.get(name)))
            .flatten()
    }
}

impl Bindings {
    /// Lets `edit` change the grants of each subject of `object`, given the grant that `object` makes.
    fn edit(&mut self, object: &Object, edit: impl Fn(&mut Vec<Grant>, Grant)) {
        let (key, binding) = (&object.meta.key, object.value());
        let (role_kind, role_name) = (binding["roleRef"]["kind"].text(), binding["roleRef"]["name"].text());
        let role = if role_kind == "Role" { key.sibling(role_name) } else { Key::cluster(role_name) };
        let source = match &*key.namespace {
            "" => format!("ClusterRoleBinding {:?}", key.name),
            namespace => format!("RoleBinding \"{}/{namespace}\"", key.name),
        };
        let subjects = self.0.entry(key.namespace.clone()).or_default();
        for subject in binding["subjects"].items() {
            let (kind, name) = (subject["kind"].text(), subject["name"].text());
            let place = subject["namespace"].as_str().unwrap_or(&key.namespace);
            let (by_name, id, shown) = match kind {
                "User" => (&mut subjects.users, name.to_owned(), name),
                "Group" => (&mut subjects.groups, name.to_owned(), name),
                "ServiceAccount" => {
                    (&mut subjects.users, service_account::user_name(place, name), &*format!("{name}/{place}"))
                }
                _ => continue,
            };
            let reason = format!("RBAC: allowed by {source} of {role_kind} {role_name:?} to {kind} {shown:?}");
            let grants = by_name.entry(id.clone()).or_default();
            edit(grants, Grant { binding: key.name.clone(), role: role.clone(), reason: reason.into() });
            if grants.is_empty() {
                by_name.remove(&id);
            }
        }
        if subjects.users.is_empty() && subjects.groups.is_empty() {
            self.0.remove(&key.namespace);
        }
    }
}

impl Index for Bindings {
    fn add(&mut self, binding: &Object) {
        self.edit(binding, Vec::push);
    }

    fn remove(&mut self, binding: &Object) {
        self.edit(binding, |grants, gone| grants.retain(|grant| grant.binding != gone.binding));
    }
}
