//! The devices that drivers offer, and which of them a selector matches.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use coracle_api::json::Json;
use coracle_api::types::core::v1::NodeSelector;
use coracle_api::{Meta, placement};
use coracle_cel::{Activation, Budget, Program, Val, Version};
use coracle_client::Snapshot;
use serde_json::Value;

use super::collection;

pub struct Pool {
    pub driver: String,
    pub name: String,
    /// All of its slices are there.
    pub is_complete: bool,
}

/// Where a slice's devices can be used.
pub struct Reach {
    pub node_name: String,
    pub selector: Value,
    typed: Option<NodeSelector>,
}

pub struct Device {
    pub pool: Rc<Pool>,
    pub reach: Rc<Reach>,
    pub spec: Value,
}

/// The driver, the pool and the device.
pub type Id = [String; 3];

pub fn id_of(result: &Value) -> Id {
    ["driver", "pool", "device"].map(|field| result[field].text().to_owned())
}

pub fn node_selector(value: &Value) -> Option<NodeSelector> {
    serde_json::from_value(value.clone()).ok()
}

impl Device {
    pub fn id(&self) -> Id {
        [self.pool.driver.clone(), self.pool.name.clone(), self.spec["name"].text().into()]
    }

    /// A name without a domain has the driver's.
    fn qualified<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        name.split_once('/').unwrap_or((&self.pool.driver, name))
    }

    pub fn attribute(&self, wanted: &str) -> Option<&Value> {
        let found =
            self.spec["attributes"].entries().find(|(name, _)| Some(self.qualified(name)) == wanted.split_once('/'));
        found.map(|(_, value)| value)
    }

    fn by_domain<'a>(&'a self, field: &str, convert: fn(&'a Value) -> Option<Val<'a>>) -> Val<'a> {
        let mut domains = BTreeMap::<&str, Vec<_>>::new();
        for (name, value) in self.spec[field].entries() {
            let (domain, id) = self.qualified(name);
            domains.entry(domain).or_default().extend(convert(value).map(|value| (Val::from(id.to_owned()), value)));
        }
        Val::Domains(
            domains.into_iter().map(|(domain, all)| (domain.to_owned().into(), Val::Map(all.into()))).collect(),
        )
    }

    fn satisfies(&self, program: &Program) -> Result<bool, String> {
        let attributes = self.by_domain("attributes", |typed| match typed.entries().next()? {
            (kind, text) if kind == "version" => Some(Val::Semver(Version::parse(text.text(), false)?.into())),
            (_, plain) => Some(Val::of(plain, None)),
        });
        let capacity = self.by_domain("capacity", |it| Some(Val::Quantity(Rc::new(it["value"].text().parse().ok()?))));
        let fields = [("driver", self.pool.driver.clone().into()), ("attributes", attributes), ("capacity", capacity)];
        let device = Val::Map(fields.map(|(name, value)| (name.to_owned().into(), value)).into());
        Activation::new(&Budget::default(), vec![("device", device)]).test(program)
    }
}

/// A selector, and what it has said of the devices so far.
type Judge = (Program, HashMap<usize, Result<bool, String>>);

pub struct Inventory {
    pub devices: Vec<Device>,
    /// Places in `devices`, by the node's name. The empty name has those that several nodes reach.
    by_node: HashMap<String, Vec<usize>>,
    pub taken: RefCell<HashSet<Id>>,
    judges: RefCell<HashMap<String, Judge>>,
}

impl Inventory {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut pools = BTreeMap::<(String, String), Vec<Value>>::new();
        for spec in snapshot.cache(collection("resourceslices")).list("").iter().map(|it| it.value()["spec"].take()) {
            pools.entry((spec["driver"].text().into(), spec["pool"]["name"].text().into())).or_default().push(spec);
        }
        let (mut devices, mut by_node) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for ((driver, name), mut slices) in pools {
            let newest = slices.iter().map(|slice| slice["pool"]["generation"].int()).max();
            slices.retain(|slice| Some(slice["pool"]["generation"].int()) == newest);
            let mut names = HashSet::new();
            // A pool that has a device twice cannot be trusted.
            if !slices.iter().flat_map(|slice| slice["devices"].items()).all(|it| names.insert(it["name"].text())) {
                continue;
            }
            let is_complete = slices[0]["pool"]["resourceSliceCount"] == slices.len();
            let pool = Rc::new(Pool { driver, name, is_complete });
            for slice in &slices {
                let (node_name, selector) = (slice["nodeName"].text().to_owned(), slice["nodeSelector"].clone());
                let reach = Rc::new(Reach { node_name, typed: node_selector(&selector), selector });
                for spec in slice["devices"].items() {
                    by_node.entry(reach.node_name.clone()).or_default().push(devices.len());
                    devices.push(Device { pool: pool.clone(), reach: reach.clone(), spec: spec.clone() });
                }
            }
        }
        let mut taken = HashSet::new();
        for claim in snapshot.cache(collection("resourceclaims")).list("") {
            let results = claim.value()["status"]["allocation"]["devices"]["results"].take();
            taken.extend(results.items().iter().filter(|result| !result["adminAccess"].flag()).map(id_of));
        }
        Self { devices, by_node, taken: taken.into(), judges: RefCell::default() }
    }

    pub fn reachable(&self, node: &Meta) -> Vec<usize> {
        let is_reached = |place: &usize| {
            self.devices[*place].reach.typed.as_ref().is_none_or(|selector| placement::matches_selector(selector, node))
        };
        [&*node.key.name, ""]
            .iter()
            .filter_map(|name| self.by_node.get(*name))
            .flatten()
            .copied()
            .filter(is_reached)
            .collect()
    }

    pub fn matches(&self, place: usize, expression: &str) -> Result<bool, String> {
        let mut judges = self.judges.borrow_mut();
        let (program, said) =
            judges.entry(expression.into()).or_insert_with(|| (Program::new(expression), HashMap::new()));
        said.entry(place).or_insert_with(|| self.devices[place].satisfies(program)).clone()
    }
}
