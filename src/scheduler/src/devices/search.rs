//! Finds devices on one node for all of a pod's claims together.

use coracle_api::Meta;
use coracle_api::json::Json;
use serde_json::{Value, json};

use super::inventory::Inventory;

const MAX_DEVICES_OF_CLAIM: usize = 32;
/// Constraints can make the search exponential.
const MAX_STEPS: usize = 100_000;

/// A request, or one entry of its prioritised list.
pub struct Alternative {
    /// `request` or `request/entry`.
    pub name: String,
    /// Absent for all that match.
    pub count: Option<usize>,
    pub is_admin: bool,
    pub selectors: Vec<String>,
    pub class_config: Vec<Value>,
}

pub struct Wish {
    pub name: String,
    pub requests: Vec<Vec<Alternative>>,
    pub constraints: Vec<Value>,
    pub config: Vec<Value>,
}

fn applies(rule: &Value, alternative: &str) -> bool {
    let names = rule["requests"].items();
    names.is_empty()
        || names.iter().any(|name| name == alternative || Some(name.text()) == alternative.split('/').next())
}

struct Pick<'a> {
    wish: usize,
    alternative: &'a Alternative,
    device: usize,
}

struct Search<'a> {
    inventory: &'a Inventory,
    wishes: &'a [&'a Wish],
    reachable: Vec<usize>,
    picks: Vec<Pick<'a>>,
    steps: usize,
}

impl<'a> Search<'a> {
    fn matching(&self, wish: usize, alternative: &Alternative) -> Result<Vec<usize>, String> {
        let mut found = self.reachable.clone();
        for expression in &alternative.selectors {
            let judge = |place: &usize| {
                self.inventory.matches(*place, expression).map(|holds| holds.then_some(*place)).transpose()
            };
            found = found.iter().filter_map(judge).collect::<Result<_, _>>().map_err(|why| {
                format!("claim {}, request {}: CEL runtime error: {why}", self.wishes[wish].name, alternative.name)
            })?;
        }
        Ok(found)
    }

    fn may_pick(&self, Pick { wish, alternative, device }: &Pick) -> bool {
        let (devices, of_claim) = (&self.inventory.devices, || self.picks.iter().filter(|pick| pick.wish == *wish));
        let is_in_use = || {
            self.picks.iter().any(|pick| pick.device == *device && !pick.alternative.is_admin)
                || self.inventory.taken.borrow().contains(&devices[*device].id())
        };
        let agrees = |rule: &Value| {
            let value = |place: usize| devices[place].attribute(rule["matchAttribute"].text());
            let first = of_claim().find(|pick| applies(rule, &pick.alternative.name));
            value(*device).is_some() && first.is_none_or(|first| value(first.device) == value(*device))
        };
        of_claim().count() < MAX_DEVICES_OF_CLAIM
            && of_claim().all(|pick| pick.device != *device)
            && (alternative.is_admin || !is_in_use())
            && self.wishes[*wish].constraints.iter().filter(|rule| applies(rule, &alternative.name)).all(agrees)
    }

    /// Satisfies that request and all after it.
    fn from(&mut self, wish: usize, request: usize) -> Result<bool, String> {
        let Some(own) = self.wishes.get(wish) else { return Ok(true) };
        let Some(alternatives) = own.requests.get(request) else { return self.from(wish + 1, 0) };
        for alternative in alternatives {
            let mut candidates = self.matching(wish, alternative)?;
            let is_whole = candidates.iter().all(|place| self.inventory.devices[*place].pool.is_complete);
            let count = alternative.count.unwrap_or(if is_whole { candidates.len() } else { 0 });
            candidates.retain(|device| self.may_pick(&Pick { wish, alternative, device: *device }));
            if count > 0 && self.fill((wish, request), alternative, &candidates, count)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn fill(
        &mut self,
        at: (usize, usize),
        alternative: &'a Alternative,
        candidates: &[usize],
        count: usize,
    ) -> Result<bool, String> {
        if count == 0 {
            return self.from(at.0, at.1 + 1);
        }
        for index in 0..(candidates.len() + 1).saturating_sub(count) {
            self.steps += 1;
            if self.steps > MAX_STEPS {
                return Err(format!("no devices were found within {MAX_STEPS} tries; simplify the claims"));
            }
            let pick = Pick { wish: at.0, alternative, device: candidates[index] };
            if self.may_pick(&pick) {
                self.picks.push(pick);
                if self.fill(at, alternative, &candidates[index + 1..], count - 1)? {
                    return Ok(true);
                }
                self.picks.pop();
            }
        }
        Ok(false)
    }

    fn allocation(&self, wish: usize) -> Value {
        let picks = Vec::from_iter(self.picks.iter().filter(|pick| pick.wish == wish));
        let (mut results, mut config, mut term) = (Vec::new(), Vec::new(), Value::Null);
        for (index, Pick { alternative, device, .. }) in picks.iter().enumerate() {
            let (request, own) = (&alternative.name, &self.inventory.devices[*device]);
            let ([driver, pool, device], is_admin) = (own.id(), alternative.is_admin.then_some(true));
            results.push(
                json!({"request": request, "driver": driver, "pool": pool, "device": device, "adminAccess": is_admin}),
            );
            if picks[..index].iter().all(|earlier| earlier.alternative.name != *request) {
                let entry = |it: &Value| json!({"source": "FromClass", "requests": [request], "opaque": it["opaque"]});
                config.extend(alternative.class_config.iter().map(entry));
            }
            let by_name =
                json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [own.reach.node_name]}]});
            let needed =
                if own.reach.node_name.is_empty() { &own.reach.selector["nodeSelectorTerms"][0] } else { &by_name };
            for (list, requirement) in
                needed.entries().flat_map(|(list, all)| all.items().iter().map(move |it| (list, it)))
            {
                if !term[list].items().contains(requirement) {
                    term.push(list, requirement.clone());
                }
            }
        }
        let is_used = |rule: &&Value| {
            rule.get("requests").is_none() || picks.iter().any(|pick| applies(rule, &pick.alternative.name))
        };
        let entry = |it: &Value| json!({"source": "FromClaim", "requests": it["requests"], "opaque": it["opaque"]});
        config.extend(self.wishes[wish].config.iter().filter(is_used).map(entry));
        let selector = (!term.is_null()).then(|| json!({"nodeSelectorTerms": [term]}));
        json!({"devices": {"results": results, "config": config}, "nodeSelector": selector})
    }
}

/// The `status.allocation` of each wish, or `None` if the node has too little.
pub fn allocate(inventory: &Inventory, wishes: &[&Wish], node: &Meta) -> Result<Option<Vec<Value>>, String> {
    let mut search = Search { inventory, wishes, reachable: inventory.reachable(node), picks: Vec::new(), steps: 0 };
    Ok(search.from(0, 0)?.then(|| (0..wishes.len()).map(|wish| search.allocation(wish)).collect()))
}
