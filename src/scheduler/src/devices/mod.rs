//! Where a pod's ResourceClaims allow it to go, and the devices for those that have none yet.

mod inventory;
mod search;
#[cfg(test)]
mod tests;

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::pod::{self, CLAIM_FINALIZER};
use coracle_api::types::core::v1::Pod;
use coracle_api::{Key, Meta, Object, Resource, View, placement};
use coracle_client::{Request, Snapshot};
use inventory::Inventory;
use search::{Alternative, Wish};
use serde_json::{Value, json};

use crate::fit::{Objection, Verdict, require};

const MAX_USERS: usize = 256;
/// The search recurses for each request and each device.
const MAX_REQUESTS: usize = 128;

fn collection(plural: &str) -> &'static Arc<Resource> {
    Resource::named("resource.k8s.io/v1", plural)
}

pub fn inputs() -> [&'static Arc<Resource>; 3] {
    ["resourceclaims", "resourceslices", "deviceclasses"].map(collection)
}

/// What one plan knows of devices. It costs nothing until a pod has a claim.
#[derive(Default)]
pub struct Stock {
    inventory: OnceCell<Inventory>,
    /// The UIDs of the claims that the plan writes.
    written: RefCell<HashSet<String>>,
}

struct Claim {
    object: Arc<Object>,
    status: Value,
    /// Absent once it is allocated.
    wish: Option<Wish>,
}

pub struct Devices<'a> {
    pod: &'a Meta,
    claims: Vec<Claim>,
    stock: &'a Stock,
    snapshot: &'a Snapshot,
}

fn wish(claim: &Object, snapshot: &Snapshot) -> Result<Wish, String> {
    let spec = claim.value()["spec"]["devices"].take();
    let alternative = |name: String, own: &Value| {
        let class_name = own["deviceClassName"].text();
        let class = snapshot.cache(collection("deviceclasses")).get(&Key::cluster(class_name));
        let class = class.ok_or_else(|| format!("request {name}: device class {class_name} does not exist"))?.value();
        let selectors = class["spec"]["selectors"].items().iter().chain(own["selectors"].items());
        Ok(Alternative {
            name,
            count: (own["allocationMode"] != "All").then(|| own["count"].int().max(1) as usize),
            is_admin: own["adminAccess"].flag(),
            selectors: selectors.map(|selector| selector["cel"]["expression"].text().into()).collect(),
            class_config: class["spec"]["config"].items().to_vec(),
        })
    };
    let request = |request: &Value| {
        let name = request["name"].text();
        let listed =
            request["firstAvailable"].items().iter().map(|it| alternative(format!("{name}/{}", it["name"].text()), it));
        listed.chain(request.get("exactly").map(|it| alternative(name.into(), it))).collect::<Result<_, String>>()
    };
    Ok(Wish {
        name: claim.meta.key.to_string(),
        requests: spec["requests"].items().iter().map(request).collect::<Result<_, _>>()?,
        constraints: spec["constraints"].items().to_vec(),
        config: spec["config"].items().to_vec(),
    })
}

impl Claim {
    fn is_reserved_for(&self, pod: &Meta) -> bool {
        self.status["reservedFor"].items().iter().any(|user| user["uid"] == pod.uid)
    }

    fn write(&self, edit: impl FnOnce(&mut Value)) -> Option<Request> {
        Request::edit_status(collection("resourceclaims"), &self.object, edit)
    }
}

impl<'a> Devices<'a> {
    /// Or why no node will do.
    pub fn new(pod: &'a View<Pod>, stock: &'a Stock, snapshot: &'a Snapshot) -> Result<Self, String> {
        let (meta, mut claims) = (pod.meta(), Vec::<Claim>::new());
        for entry in pod.spec.or_empty().resource_claims.or_empty() {
            let name =
                pod::claim_name(pod, entry).ok_or_else(|| format!("ResourceClaim {:?} not created yet", entry.name))?;
            let Some(name) = name.filter(|name| claims.iter().all(|it| *it.object.meta.key.name != **name)) else {
                continue;
            };
            let object = snapshot.cache(collection("resourceclaims")).get(&meta.key.sibling(name));
            let object =
                object.ok_or_else(|| format!("could not find ResourceClaim \"{}\"", meta.key.sibling(name)))?;
            if object.meta.deleted.is_some() {
                return Err(format!("resourceclaim {name:?} is being deleted"));
            } else if entry.resource_claim_name.is_none()
                && object.meta.controller().is_none_or(|owner| owner.uid != meta.uid)
            {
                return Err(format!(
                    "ResourceClaim {} was not created for pod {} (pod is not owner)",
                    object.meta.key, meta.key
                ));
            }
            let status = object.value()["status"].take();
            let wish = status.get("allocation").is_none().then(|| wish(&object, snapshot)).transpose()?;
            let claim = Claim { object, status, wish };
            if claim.status["reservedFor"].items().len() >= MAX_USERS && !claim.is_reserved_for(meta) {
                return Err("resourceclaim in use".into());
            }
            claims.push(claim);
        }
        if claims.iter().flat_map(|claim| &claim.wish).map(|wish| wish.requests.len().max(1)).sum::<usize>()
            > MAX_REQUESTS
        {
            return Err(format!("the pod's claims have more than {MAX_REQUESTS} requests"));
        }
        Ok(Self { pod: meta, claims, stock, snapshot })
    }

    /// An earlier pod of this plan has a claim of this one's, and the next plan will see what became of it.
    pub fn is_contested(&self) -> bool {
        self.claims.iter().any(|claim| self.stock.written.borrow().contains(&claim.object.meta.uid))
    }

    fn inventory(&self) -> &Inventory {
        self.stock.inventory.get_or_init(|| Inventory::new(self.snapshot))
    }

    fn allocate(&self, node: &Meta) -> Result<Option<Vec<Value>>, String> {
        let wishes = Vec::from_iter(self.claims.iter().filter_map(|claim| claim.wish.as_ref()));
        if wishes.is_empty() { Ok(Some(Vec::new())) } else { search::allocate(self.inventory(), &wishes, node) }
    }

    pub fn check(&self, node: &Meta) -> Verdict {
        let mut selectors =
            self.claims.iter().filter_map(|it| inventory::node_selector(&it.status["allocation"]["nodeSelector"]));
        require(selectors.all(|it| placement::matches_selector(&it, node)), "resourceclaim not available on the node")?;
        let found = self.allocate(node).map_err(|why| Objection { reasons: vec![why.into()], is_curable: false })?;
        require(found.is_some(), "cannot allocate all claims")
    }

    /// The next writes that lead to all claims being the pod's on `node`. None if they are.
    pub fn prepare(&self, node: &Meta) -> Vec<Request> {
        let unprotected =
            self.claims.iter().filter(|it| it.wish.is_some() && !it.object.meta.has_finalizer(CLAIM_FINALIZER));
        let protect =
            |claim: &Claim| Request::add_finalizer(collection("resourceclaims"), &claim.object.meta, CLAIM_FINALIZER);
        let mut writes = Vec::from_iter(unprotected.map(protect));
        let (is_protected, mut allocations) =
            (writes.is_empty(), self.allocate(node).ok().flatten().into_iter().flatten());
        for claim in self.claims.iter().filter(|claim| !claim.is_reserved_for(self.pod)) {
            let allocation = claim.wish.as_ref().and_then(|_| allocations.next());
            for result in
                allocation.iter().flat_map(|it| it["devices"]["results"].items()).filter(|it| !it["adminAccess"].flag())
            {
                self.inventory().taken.borrow_mut().insert(inventory::id_of(result));
            }
            self.stock.written.borrow_mut().insert(claim.object.meta.uid.clone());
            let reserve = claim.write(|status| {
                status
                    .push("reservedFor", json!({"resource": "pods", "name": *self.pod.key.name, "uid": self.pod.uid}));
                status.or_set("allocation", allocation);
            });
            writes.extend(reserve.filter(|_| is_protected));
        }
        writes
    }

    /// For a pod that fits nowhere: frees the claims that were allocated for it alone, since other devices may do.
    pub fn abandon(&self) -> Vec<Request> {
        let is_own = |claim: &&Claim| {
            claim.object.meta.has_finalizer(CLAIM_FINALIZER)
                && claim.status["reservedFor"].items().len() == 1
                && claim.is_reserved_for(self.pod)
        };
        self.claims.iter().filter(is_own).filter_map(|claim| claim.write(|status| *status = json!({}))).collect()
    }
}
