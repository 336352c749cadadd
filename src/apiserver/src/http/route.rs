use std::borrow::Cow;

use axum::http::Method;
use coracle_api::{Key, Status, names};

use super::Query;
use crate::Api;
use crate::access::Attributes;

/// What a method and path ask for.
pub struct Route {
    pub attributes: Attributes,
    pub api_version: String,
    /// What follows the subresource, as it was sent.
    pub rest: String,
}

fn decode(text: &str) -> String {
    if !text.contains('%') {
        return text.to_owned();
    }
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Route {
    /// Those of a request that is not about objects.
    pub fn plain_attributes(method: &Method, raw_path: &str) -> Attributes {
        Attributes { verb: method.as_str().to_lowercase(), path: decode(raw_path), ..Attributes::default() }
    }

    pub fn parse(method: &Method, raw_path: &str, query: &Query) -> Result<Self, Status> {
        let mut attributes = Self::plain_attributes(method, raw_path);
        let segments: Vec<_> = raw_path.trim_matches('/').split('/').collect();
        let (group, version, parts) = match segments[..] {
            ["api", version, ref parts @ ..] if !parts.is_empty() => ("", version, parts),
            ["apis", group, version, ref parts @ ..] if !parts.is_empty() && !group.is_empty() => {
                (group, version, parts)
            }
            _ => return Ok(Self { attributes, api_version: String::new(), rest: String::new() }),
        };
        let (watch_path, parts) = parts.strip_prefix(&["watch"]).map_or((false, parts), |parts| (true, parts));
        let (namespace, parts) = match parts {
            ["namespaces", namespace] | ["namespaces", namespace, "status" | "finalize"] => (*namespace, parts),
            ["namespaces", namespace, parts @ ..] => (*namespace, parts),
            _ => ("", parts),
        };
        if parts.iter().take(3).any(|part| part.is_empty()) || parts.is_empty() {
            return Err(Status::no_such_path());
        }
        let part = |index: usize| decode(parts.get(index).copied().unwrap_or_default());
        (attributes.resource, attributes.name, attributes.subresource) = (part(0), part(1), part(2));
        (attributes.group, attributes.version, attributes.namespace) =
            (decode(group), decode(version), decode(namespace));
        // With an escaped slash, the request would be authorised for one thing and act on another.
        let Attributes { group: own_group, version: own_version, resource, subresource, .. } = &attributes;
        if [own_group, own_version, resource, subresource].iter().any(|part| part.contains('/')) {
            return Err(Status::no_such_path());
        }
        if let Some(problem) =
            [&attributes.name, &attributes.namespace].into_iter().find_map(|name| names::path_segment(name))
        {
            return Err(Status::bad_request(format!("invalid resource name in the URL: {problem}")));
        }
        // A Namespace is inside no other. Such a path would be authorised in one namespace and act on another.
        if attributes.resource == "namespaces" && group.is_empty() && attributes.namespace != attributes.name {
            return Err(Status::no_such_path());
        }
        let whole = attributes.name.is_empty();
        let verb = match *method {
            Method::GET | Method::HEAD if watch_path || (whole && query.flag("watch")) => "watch",
            _ if watch_path => return Err(Status::method_not_allowed()),
            Method::GET | Method::HEAD => {
                if whole {
                    "list"
                } else {
                    "get"
                }
            }
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => {
                if whole {
                    "deletecollection"
                } else {
                    "delete"
                }
            }
            _ => "",
        };
        verb.clone_into(&mut attributes.verb);
        let api_version = match &attributes.group[..] {
            "" => attributes.version.clone(),
            group => [group, "/", &attributes.version].concat(),
        };
        Ok(Self { attributes, api_version, rest: parts.get(3..).unwrap_or_default().join("/") })
    }

    /// The attributes that permission is needed for.
    pub fn as_authorized(&self, api: &Api, query: &Query) -> Cow<'_, Attributes> {
        let (asked, selector) = (&self.attributes, query.text("fieldSelector"));
        let opens_session = matches!(asked.subresource.as_str(), "exec" | "attach" | "portforward");
        let mut attributes = Cow::Borrowed(asked);
        match asked.verb.as_str() {
            // A WebSocket opens with GET, yet those who may only read must not run commands.
            "get" if opens_session && asked.resource == "pods" && asked.group.is_empty() => {
                attributes.to_mut().verb = "create".into();
            }
            verb @ ("list" | "watch" | "deletecollection") if !selector.is_empty() => {
                // The filter that will pick the objects also says what they are, so the two cannot disagree.
                let kind = api.registry.find(&self.api_version, &asked.resource);
                let fields =
                    kind.and_then(|kind| kind.filter("", "", selector)).map(|filter| filter.fields).unwrap_or_default();
                attributes.to_mut().selected_node = fields.exact("spec.nodeName").unwrap_or_default().into();
                if asked.name.is_empty() && verb != "deletecollection" {
                    attributes.to_mut().name = fields.exact("metadata.name").unwrap_or_default().into();
                }
            }
            _ => {}
        }
        attributes
    }

    /// Authorisation counts a Namespace as inside itself; the store does not.
    pub fn key(&self) -> Key {
        let Attributes { namespace, name, resource, group, .. } = &self.attributes;
        Key::new(if resource == "namespaces" && group.is_empty() { "" } else { namespace }, name)
    }
}

#[test]
fn an_escaped_slash_cannot_name_another_group() {
    let served = |path| Route::parse(&Method::GET, path, &Query::parse("")).map(|route| route.api_version);
    assert_eq!(served("/apis/apps/v1/deployments"), Ok("apps/v1".into()));
    for path in ["/api/apps%2Fv1/deployments", "/api/v1/pods%2Flog", "/apis/%2F/v1/namespaces/default/pods/web/exec"] {
        assert_eq!(served(path), Err(Status::no_such_path()), "{path}");
    }
}
