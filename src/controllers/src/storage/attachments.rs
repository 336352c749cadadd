//! Asks, through VolumeAttachments, for CSI volumes to be attached to the nodes of their pods, and detached afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Node, PersistentVolume, Pod};
use coracle_api::{Change, Key, Object, Resource, Typed, View, pod, volume};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Event, Request, Snapshot};
use serde_json::json;

use crate::node;

/// A node that has been down this long cannot be waited for to say that it has unmounted a volume.
const FORCE_AFTER_SECONDS: i64 = 360;

/// It has one key, so that a volume is never promised to two nodes at once.
pub struct Attachments;

fn collection(plural: &str) -> &'static Arc<Resource> {
    Resource::named("storage.k8s.io/v1", plural)
}

/// From when a volume that `node` lists as in use may be detached all the same.
fn forced_from(node: &Node) -> Option<Timestamp> {
    if node::is_out_of_service(node) {
        return Some(Timestamp::MIN);
    }
    let down = node::condition(node, "Ready").filter(|ready| ready.status != "True")?;
    Some(time::after(down.last_transition_time.as_ref()?.0, FORCE_AFTER_SECONDS))
}

struct Round<'a> {
    snapshot: &'a Snapshot,
    now: Timestamp,
    plan: Plan,
    writes: Vec<Request>,
    /// What each node's status should list.
    attached: BTreeMap<String, BTreeSet<String>>,
}

impl Round<'_> {
    /// By node.
    fn users(&self, volume: &View<PersistentVolume>) -> BTreeMap<String, Vec<View<Pod>>> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        let Some(claim) = &volume.spec.or_empty().claim_ref else { return by_node };
        for pod in
            self.snapshot.list::<Pod>(claim.namespace.or_empty()).into_iter().filter(|pod| !pod::is_finished(pod))
        {
            let spec = pod.spec.or_empty();
            let uses_it = spec.volumes.or_empty().iter().any(|it| {
                volume::claim_name(&pod.meta().key.name, it).is_some_and(|name| name == claim.name.or_empty())
            });
            if let Some(node) = spec.node_name.clone().filter(|_| uses_it) {
                by_node.entry(node).or_default().push(pod);
            }
        }
        by_node
    }

    fn tell(&mut self, pods: &[View<Pod>], reason: &str, message: &str) {
        let event = if reason.starts_with("Failed") { Event::warning } else { Event::normal };
        self.plan.events.extend(pods.iter().map(|pod| event(Pod::resource(), pod.meta(), reason, message)));
    }

    fn is_listed(&self, node: &str, id: &str) -> bool {
        let node = self.snapshot.get::<Node>(&Key::cluster(node));
        node.is_some_and(|node| node.status.or_empty().volumes_attached.or_empty().iter().any(|it| it.name == id))
    }

    /// The node's status forgets the volume first, so that its kubelet does not begin to mount it.
    fn detach(&mut self, attachment: &Object, node: &str, id: &str) {
        let found = self.snapshot.get::<Node>(&Key::cluster(node));
        let user = found.filter(|node| node.status.or_empty().volumes_in_use.or_empty().iter().any(|it| it == id));
        match user.map(|node| forced_from(&node).unwrap_or(Timestamp::MAX)).filter(|from| *from > self.now) {
            Some(from) => {
                self.attached.entry(node.into()).or_default().insert(id.into());
                self.plan = std::mem::take(&mut self.plan).waking_at((from < Timestamp::MAX).then_some(from));
            }
            None if self.is_listed(node, id) || attachment.meta.deleted.is_some() => {}
            None => self.writes.push(Request::delete(
                collection("volumeattachments"),
                &attachment.meta,
                DeleteOptions::default(),
            )),
        }
    }

    fn see_to(&mut self, volume: &View<PersistentVolume>, existing: &[(String, Arc<Object>)]) {
        let (name, spec) = (&volume.meta().key.name, volume.spec.or_empty());
        let Some(source) = &spec.csi else { return };
        let (driver, handle) = (&source.driver, &source.volume_handle);
        let name_for = |node: &str| volume::attachment_name(driver, handle, node, coracle_pki::sha256_hex);
        let description = self.snapshot.cache(collection("csidrivers")).get(&Key::cluster(driver));
        let is_needed = description.is_none_or(|it| it.value()["spec"]["attachRequired"] != false);
        let (id, mut users) =
            (volume::attached_name(driver, handle), if is_needed { self.users(volume) } else { BTreeMap::new() });
        users.retain(|node, _| self.snapshot.get::<Node>(&Key::cluster(node)).is_some());
        let mut is_taken = false;
        // Attachments under other names are somebody else's.
        for (node, attachment) in existing.iter().filter(|(node, it)| *it.meta.key.name == name_for(node)) {
            is_taken = true;
            let status = attachment.value()["status"].take();
            match users.remove(node) {
                None => self.detach(attachment, node, &id),
                Some(_) if attachment.meta.deleted.is_some() => {}
                Some(pods) if status["attached"].flag() => {
                    if !self.is_listed(node, &id) {
                        self.tell(
                            &pods,
                            "SuccessfulAttachVolume",
                            &format!("AttachVolume.Attach succeeded for volume {name:?}"),
                        );
                    }
                    self.attached.entry(node.clone()).or_default().insert(id.clone());
                }
                Some(pods) => {
                    if let Some(why) = status["attachError"]["message"].as_str() {
                        self.tell(
                            &pods,
                            "FailedAttachVolume",
                            &format!("AttachVolume.Attach failed for volume {name:?} : {why}"),
                        );
                    }
                }
            }
        }
        let is_for_many = spec.access_modes.or_empty().iter().any(|mode| mode.ends_with("Many"));
        for (node, pods) in users {
            if std::mem::replace(&mut is_taken, true) && !is_for_many {
                let why = "Volume is already exclusively attached to one node and can't be attached to another";
                self.tell(&pods, "FailedAttachVolume", &format!("Multi-Attach error for volume {name:?} {why}"));
            } else {
                let spec = json!({"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": **name}});
                self.writes.push(Request::create(
                    collection("volumeattachments"),
                    json!({"metadata": {"name": name_for(&node)}, "spec": spec}),
                ));
            }
        }
    }
}

impl Controller for Attachments {
    fn name(&self) -> &'static str {
        "attachdetach-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![
            collection("volumeattachments"),
            collection("csidrivers"),
            PersistentVolume::resource(),
            Pod::resource(),
            Node::resource(),
        ]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let has_claims = |pod: View<Pod>| {
            pod.spec
                .or_empty()
                .volumes
                .or_empty()
                .iter()
                .any(|it| volume::claim_name(&pod.meta().key.name, it).is_some())
        };
        let matters = match resource.kind.as_str() {
            "Pod" => View::of(&change.object).is_some_and(has_claims),
            "Node" => snapshot.cache(PersistentVolume::resource()).count() > 0,
            _ => true,
        };
        Vec::from_iter(matters.then(Key::default))
    }

    fn plan(&self, _: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let mut by_volume = BTreeMap::<String, Vec<_>>::new();
        for attachment in snapshot.cache(collection("volumeattachments")).list("") {
            let spec = attachment.value()["spec"].take();
            by_volume
                .entry(spec["source"]["persistentVolumeName"].text().into())
                .or_default()
                .push((spec["nodeName"].text().into(), attachment));
        }
        let mut round = Round { snapshot, now, plan: Plan::default(), writes: Vec::new(), attached: BTreeMap::new() };
        for volume in snapshot.list::<PersistentVolume>("") {
            round.see_to(&volume, by_volume.get(&*volume.meta().key.name).map_or(&[], Vec::as_slice));
        }
        for node in snapshot.list::<Node>("") {
            let wanted = round.attached.remove(&*node.meta().key.name).unwrap_or_default();
            if wanted != node.status.or_empty().volumes_attached.or_empty().iter().map(|it| it.name.clone()).collect() {
                let listed = Vec::from_iter(wanted.iter().map(|name| json!({"name": name, "devicePath": ""})));
                round.writes.push(
                    Request::patch(Node::resource(), node.meta(), json!({"status": {"volumesAttached": listed}}))
                        .at("status"),
                );
            }
        }
        round.plan.then(round.writes)
    }
}
