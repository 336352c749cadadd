//! Binds a node's name to the password of the machine that first joined under it, for as long as the Node exists.

use std::sync::Arc;

use base64::prelude::*;
use coracle_api::json::Json;
use coracle_api::types::core::v1::{Node, Secret};
use coracle_api::{Key, Object, Resource, Status, Typed, User, time};
use coracle_client::{DeleteOptions, Request, Verb};
use coracle_remote::protocol::Application;
use serde_json::json;

use crate::Agents;

/// A binding whose Node never came is void after this.
const ABANDONED_SECONDS: i64 = 60;

pub fn clash(message: String) -> Status {
    Status::new(409, "Conflict", message)
}

fn binding_key(name: &str) -> Key {
    Key::new("kube-system", &format!("{name}.node-password.coracle"))
}

/// The password is random, so a plain hash hides it.
fn digest(password: &str) -> String {
    BASE64_STANDARD.encode(coracle_pki::sha256(password.as_bytes()))
}

/// What the cluster has under a name.
pub struct Standing {
    pub node: Option<Arc<Object>>,
    binding: Option<Arc<Object>>,
}

impl Standing {
    fn valid_binding(&self) -> Option<&Arc<Object>> {
        self.binding.as_ref().filter(|binding| match binding.meta.owners.first() {
            Some(owner) => self.node.as_ref().is_some_and(|node| node.meta.uid == owner.uid),
            None => self.node.is_some() || time::now() < time::after(binding.meta.created, ABANDONED_SECONDS),
        })
    }

    pub fn is_held_with(&self, password: &str) -> bool {
        self.valid_binding().is_some_and(|binding| binding.value()["data"]["hash"].text() == digest(password))
    }

    pub fn is_free(&self) -> bool {
        self.node.is_none() && self.valid_binding().is_none()
    }
}

impl Agents {
    async fn find(&self, resource: &Arc<Resource>, key: &Key) -> Result<Option<Arc<Object>>, Status> {
        match self.client.call(Request::new(resource, key, Verb::Get)).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    pub(crate) async fn standing(&self, name: &str) -> Result<Standing, Status> {
        let binding = self.find(Secret::resource(), &binding_key(name)).await?;
        Ok(Standing { node: self.find(Node::resource(), &Key::cluster(name)).await?, binding })
    }

    /// A certificate outlives its Node, so a tunnel needs the password too. A server's own node has none.
    pub(crate) async fn check_holder(&self, name: &str, password: &str) -> Result<(), Status> {
        let standing = self.standing(name).await?;
        let holds = standing.node.is_some() && (standing.valid_binding().is_none() || standing.is_held_with(password));
        holds
            .then_some(())
            .ok_or_else(|| clash(format!("the node {name:?} was deleted; restart the agent to join again")))
    }

    /// Makes what is missing of the binding and the Node, in an order that a repeated join can finish.
    pub(crate) async fn register(&self, application: &Application, standing: Standing) -> Result<Arc<Object>, Status> {
        let (name, key) = (&application.name, binding_key(&application.name));
        let binding = match (standing.valid_binding(), &standing.binding) {
            (Some(valid), _) => valid.clone(),
            (None, void) => {
                if let Some(void) = void {
                    self.client
                        .call(Request::delete(Secret::resource(), &void.meta, DeleteOptions::default()))
                        .await
                        .ok();
                }
                let metadata = json!({"name": *key.name, "namespace": *key.namespace});
                let secret = json!({"metadata": metadata, "data": {"hash": digest(&application.password)}});
                self.client.call(Request::create(Secret::resource(), secret)).await?
            }
        };
        let node = match standing.node {
            Some(node) => node,
            None => {
                // As the node itself, so that it gets no label that a node may not give itself.
                let client = self.api.client(User::new(format!("system:node:{name}"), &["system:nodes"]), "kubelet");
                let node = json!({"metadata": {"name": name, "labels": application.labels}, "spec": {"taints": application.taints}});
                let created = client.call(Request::create(Node::resource(), node)).await;
                if created.as_ref().is_err_and(|error| error.code < 500) {
                    self.client
                        .call(Request::delete(Secret::resource(), &binding.meta, DeleteOptions::default()))
                        .await
                        .ok();
                }
                created?
            }
        };
        if binding.meta.owners.is_empty() {
            let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.meta.uid});
            let patch = json!({"metadata": {"ownerReferences": [owner]}});
            self.client.call(Request::merge_into(Secret::resource(), &binding.meta, patch)).await?;
        }
        Ok(node)
    }
}
