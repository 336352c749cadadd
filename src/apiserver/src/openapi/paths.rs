//! Every method and path at which a resource is served.

use coracle_api::schema::Type;
use coracle_api::{Resource, Subresource};
use serde_json::{Value, json};

use crate::discovery::root_of;
use crate::registry::Kind;

pub struct Route {
    pub path: String,
    pub method: &'static str,
    /// The value of `x-kubernetes-action`; empty for a path of discovery.
    pub action: &'static str,
    /// Generated clients name their methods after this, and their classes after the tag.
    pub id: String,
    pub tag: String,
    pub summary: String,
    /// The group, version and kind.
    pub identity: Value,
    pub schema: Option<&'static Type>,
    /// For a custom resource: the names of the definitions of an object and of a list.
    pub custom: Option<[String; 2]>,
    pub returns_deleted: bool,
}

/// A verb, its method, its action, the word for it in an operation's name, and whether its path names one object.
const VERBS: [(&str, &str, &str, &str, bool); 9] = [
    ("list", "get", "list", "list", false),
    ("create", "post", "post", "create", false),
    ("deletecollection", "delete", "deletecollection", "delete", false),
    ("watch", "get", "watchlist", "watch", false),
    ("get", "get", "get", "read", true),
    ("update", "put", "put", "replace", true),
    ("patch", "patch", "patch", "patch", true),
    ("delete", "delete", "delete", "delete", true),
    ("watch", "get", "watch", "watch", true),
];

pub fn identity(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    json!({"group": group, "version": version, "kind": kind})
}

fn capitalised(word: &str) -> String {
    word.split_at_checked(1).map_or(word.to_owned(), |(first, rest)| first.to_uppercase() + rest)
}

/// The group and version as a tag (`rbacAuthorization_v1`) and as part of a name (`RbacAuthorizationV1`).
fn family(resource: &Resource) -> (String, String) {
    let group = if resource.group.is_empty() { "core" } else { resource.group.trim_end_matches(".k8s.io") };
    let mut words = group.split(['.', '-']);
    let group = words.next().unwrap_or_default().to_owned() + &words.map(capitalised).collect::<String>();
    (format!("{group}_{}", resource.version), capitalised(&group) + &capitalised(&resource.version))
}

pub fn resource_list(member: &Resource) -> Route {
    let (tag, family) = family(member);
    Route {
        path: format!("/{}/", root_of(member)),
        method: "get",
        action: "",
        id: format!("get{family}APIResources"),
        tag,
        summary: format!("list the resources of {}", member.api_version),
        identity: Value::Null,
        schema: Type::named("meta.v1.APIResourceList"),
        custom: None,
        returns_deleted: false,
    }
}

pub fn routes(row: &Kind) -> Vec<Route> {
    let resource = &row.resource;
    let custom = row
        .custom
        .as_ref()
        .map(|_| [&resource.kind, &resource.list_kind].map(|kind| super::custom::name(resource, kind)));
    let ((tag, family), root, kind) = (family(resource), root_of(resource), &resource.kind);
    let (scope, scoped) = if resource.namespaced { ("namespaces/{namespace}/", "Namespaced") } else { ("", "") };
    let returns_deleted = row.hooks.returns_deleted;
    let mut routes = Vec::new();
    for (verb, method, action, word, is_single) in VERBS {
        let prefix = format!("/{root}/{}", if verb == "watch" { "watch/" } else { "" });
        let route = |path: String, id: String| Route {
            path,
            method,
            action,
            id,
            tag: tag.clone(),
            summary: format!("{word} {}", if is_single || verb == "create" { kind } else { &resource.plural }),
            identity: identity(&resource.api_version, kind),
            schema: resource.schema,
            custom: custom.clone(),
            returns_deleted,
        };
        let collection = format!("{prefix}{scope}{}", resource.plural);
        if resource.allows(verb) && (verb != "watch" || custom.is_none()) {
            let whole = if verb == "deletecollection" { "Collection" } else { "" };
            let list = if action == "watchlist" { "List" } else { "" };
            let path = if is_single { format!("{collection}/{{name}}") } else { collection.clone() };
            routes.push(route(path, format!("{word}{family}{whole}{scoped}{kind}{list}")));
            if resource.namespaced && matches!(action, "list" | "watchlist") {
                routes.push(route(prefix + &resource.plural, format!("{word}{family}{kind}{list}ForAllNamespaces")));
            }
        }
        for part in resource.subresources.iter().filter(|part| part.verbs.iter().any(|own| own == verb)) {
            let connects = is_connection(part);
            let word =
                if connects { format!("connect{family}{}", capitalised(method)) } else { format!("{word}{family}") };
            let id = format!("{word}{scoped}{kind}{}", capitalised(&part.name));
            let path = format!("{collection}/{{name}}/{}", part.name);
            let deeper = (part.name == "proxy").then(|| (format!("{path}/{{path}}"), format!("{id}WithPath")));
            routes.extend([(path, id)].into_iter().chain(deeper).map(|(path, id)| Route {
                action: if connects { "connect" } else { action },
                summary: format!("{verb} the {} of a {kind}", part.name),
                identity: identity(&part.api_version, &part.kind),
                schema: part.schema,
                ..route(path, id)
            }));
        }
    }
    routes
}

/// Such a subresource has options where the others have a kind.
fn is_connection(part: &Subresource) -> bool {
    part.kind.ends_with("Options")
}
