//! Defines Widgets, keeps a ConfigMap for each, and leaves another behind when the Widget goes.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::Action;
use kube::runtime::finalizer::{self, Event};
use kube::runtime::wait::{await_condition, conditions};
use kube::runtime::{Controller, watcher};
use kube::{Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
struct WidgetSpec {
    size: u32,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct WidgetStatus {
    size: u32,
}

fn as_operator() -> PatchParams {
    PatchParams::apply("widget-operator").force()
}

async fn act(event: Event<Widget>, client: &Client) -> kube::Result<Action> {
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let mut map = json!({"apiVersion": "v1", "kind": "ConfigMap"});
    match event {
        Event::Apply(widget) => {
            map["metadata"] = json!({"name": widget.name_any(), "ownerReferences": [widget.controller_owner_ref(&())]});
            map["data"] = json!({"size": widget.spec.size.to_string()});
            maps.patch(&widget.name_any(), &as_operator(), &Patch::Apply(map)).await?;
            let status = Patch::Merge(json!({"status": {"size": widget.spec.size}}));
            let widgets = Api::<Widget>::default_namespaced(client.clone());
            widgets.patch_status(&widget.name_any(), &PatchParams::default(), &status).await?;
        }
        Event::Cleanup(widget) => {
            let name = format!("{}-was-here", widget.name_any());
            map["metadata"] = json!({"name": name});
            maps.patch(&name, &as_operator(), &Patch::Apply(map)).await?;
        }
    }
    Ok(Action::await_change())
}

async fn reconcile(widget: Arc<Widget>, client: Arc<Client>) -> Result<Action, finalizer::Error<kube::Error>> {
    let widgets = Api::default_namespaced((*client).clone());
    finalizer::finalizer(&widgets, "example.com/widget", widget, |event| act(event, &client)).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::try_default().await?;
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    definitions.patch(Widget::crd_name(), &as_operator(), &Patch::Apply(Widget::crd())).await?;
    await_condition(definitions, Widget::crd_name(), conditions::is_crd_established()).await?;
    // Widgets come by a streaming list, and ConfigMaps by a paged one.
    Controller::new(Api::<Widget>::default_namespaced(client.clone()), watcher::Config::default().streaming_lists())
        .owns(Api::<ConfigMap>::default_namespaced(client.clone()), watcher::Config::default())
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(client))
        .for_each(async |outcome| outcome.err().into_iter().for_each(|why| eprintln!("operator: {why}")))
        .await;
    Ok(())
}
