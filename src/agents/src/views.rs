//! What every node may know of the whole cluster: enough to route, balance and filter packets, and no more.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use coracle_api::json::Json;
use coracle_api::{Filter, Object, Status};
use coracle_kinds::pod_references::MIRROR;
use coracle_remote::protocol::VIEWS;
use coracle_store::{Range, Store};
use serde_json::{Value, json};

fn trimmed(collection: &str, object: &Object) -> Bytes {
    if !["pods", "nodes", "namespaces"].contains(&collection) {
        return object.json().clone();
    }
    let whole = object.value();
    let pick = |from: &Value, names: &[&str]| -> Value {
        names.iter().filter_map(|name| Some((*name, from.get(name)?.clone()))).collect()
    };
    let mut metadata = pick(&whole["metadata"], &["name", "namespace", "uid", "resourceVersion", "labels"]);
    metadata["annotations"] = pick(&whole["metadata"]["annotations"], &[MIRROR]);
    let mut spec = pick(&whole["spec"], &["nodeName", "hostNetwork", "podCIDRs"]);
    for list in ["containers", "initContainers"].into_iter().filter(|list| whole["spec"].get(list).is_some()) {
        spec[list] = whole["spec"][list].items().iter().map(|container| pick(container, &["name", "ports"])).collect();
    }
    let mut status = pick(&whole["status"], &["phase", "podIPs", "addresses"]);
    let ready =
        whole["status"]["conditions"].items().iter().filter(|it| collection == "nodes" && it["type"] == "Ready");
    status["conditions"] = ready.map(|condition| pick(condition, &["type", "status"])).collect();
    let view = json!({"apiVersion": "v1", "kind": whole["kind"], "metadata": metadata, "spec": spec, "status": status});
    view.to_string().into()
}

fn failure(error: coracle_store::Error) -> Status {
    Status::unavailable(error.to_string())
}

/// A list or, with `after`, a watch, both in the API's own form.
pub async fn serve(store: &Store, name: &str, after: Option<String>) -> Result<Response, Status> {
    let Some(after) = after else {
        store.backend.catch_up().await.map_err(failure)?;
        let page = store.mirror.list(name, &Filter::namespace(""), &Range::default()).map_err(failure)?;
        let (head, name) =
            (format!(r#"{{"metadata":{{"resourceVersion":"{}"}},"items":["#, page.revision), name.to_owned());
        let item = move |(index, object): (usize, std::sync::Arc<Object>)| {
            [&b","[..index.min(1)], &trimmed(&name, &object)].concat()
        };
        let parts =
            [head.into_bytes()].into_iter().chain(page.objects.into_iter().enumerate().map(item)).chain([b"]}".into()]);
        return Ok(Body::from_stream(futures::stream::iter(parts.map(Ok::<_, Status>))).into_response());
    };
    let after = after.parse().map_err(|_| Status::bad_request("after must be a resource version"))?;
    // When it has fallen behind the history it just ends, and the node lists again.
    let batches = futures::stream::unfold(
        (store.mirror.watch(&name.into(), after), name.to_owned()),
        |(mut watcher, name)| async {
            let mut lines = Vec::new();
            for change in watcher.next().await.ok()? {
                lines.extend(
                    format!(r#"{{"type":"{}","object":"#, if change.deleted { "DELETED" } else { "MODIFIED" }).bytes(),
                );
                lines.extend(trimmed(&name, &change.object).iter().chain(b"}\n"));
            }
            Some((Ok::<_, Status>(lines), (watcher, name)))
        },
    );
    Ok(Body::from_stream(batches).into_response())
}

/// The present revision, and that of the last change to each of `names`.
pub async fn last_changes(store: &Store, names: Vec<String>) -> Result<Response, Status> {
    if let Some(other) = names.iter().find(|name| !VIEWS.contains(&name.as_str())) {
        return Err(Status::bad_request(format!("nodes have no view of {other:?}")));
    }
    store.backend.catch_up().await.map_err(failure)?;
    let present = store.mirror.revision();
    Ok(json!([present, Vec::from_iter(names.iter().map(|name| store.mirror.last_change(name)))])
        .to_string()
        .into_response())
}
