//! Keeps a static pod's mirror in the API. The pod runs whether or not that works.

use coracle_api::json::Json;
use coracle_api::types::core::v1::Pod;
use coracle_api::{Status, Typed, time};
use coracle_client::{DeleteOptions, Request};
use serde_json::json;

use super::Worker;
use crate::static_pods::MIRROR;

const RETRY_SECONDS: i64 = 5;

impl Worker {
    pub(super) async fn keep_mirror(&mut self) {
        // `kubectl delete` would wait for ever if the next mirror came between its last two looks.
        let is_leaving = self.desired.borrow().mirror.as_ref().map(|mirror| mirror.meta().deleted.is_some());
        match is_leaving {
            Some(true) => self.next_mirror_at = time::after(time::now(), 1),
            None if time::now() < self.next_mirror_at => return self.retry_in(1),
            _ => {}
        }
        match self.write_mirror().await {
            Ok(()) => {}
            // The watch is about to bring the mirror, or its predecessor is about to go.
            Err(error) if error.code == 409 => self.retry_in(1),
            Err(error) => {
                self.warn("", "FailedMirror", format!("cannot show the static pod in the API: {error}"));
                self.retry_in(RETRY_SECONDS);
            }
        }
    }

    /// Each of these writes comes back through the watch, which leads to the next.
    async fn write_mirror(&self) -> Result<(), Status> {
        let mirror = self.desired.borrow().mirror.clone();
        let request = match mirror {
            None => {
                let (mut pod, node) = (self.pod.object.value(), self.kubelet.fetch_node().await?);
                let owner = json!({"apiVersion": "v1", "kind": "Node", "name": *node.meta.key.name, "uid": node.meta.uid, "controller": true});
                let metadata = &mut pod["metadata"];
                (metadata["annotations"][MIRROR], metadata["ownerReferences"]) = (self.uid().into(), json!([owner]));
                ["uid", "resourceVersion"].iter().for_each(|field| _ = metadata.remove(field));
                Request::create(Pod::resource(), pod)
            }
            Some(mirror) if mirror.meta().deleted.is_some() => {
                Request::delete(Pod::resource(), mirror.meta(), DeleteOptions::at_once())
            }
            Some(mirror) if mirror.status == self.pod.status => return Ok(()),
            Some(mirror) => Request::update_status(&Pod { status: self.pod.status.clone(), ..mirror.edit() }),
        };
        self.kubelet.client.call(request).await.map(drop)
    }
}
