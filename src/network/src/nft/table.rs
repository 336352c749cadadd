//! A table as data, in parts that change on their own, and the commands that bring the kernel's table up to it.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde_json::{Value, json};

use super::program;

/// The names of base chains begin with it.
pub const BASE_PREFIX: &str = "base/";

/// One owner's share of a table. No two parts have a chain or a set of the same name, but they may share elements.
#[derive(Default)]
pub struct Part {
    /// What declares each, and its rules.
    chains: BTreeMap<String, (Value, Vec<Value>)>,
    /// A set whose declaration changes must change its name.
    sets: BTreeMap<String, Value>,
    elements: BTreeMap<ElementId, Claim>,
}

/// The set, and the key as JSON.
type ElementId = Arc<(String, String)>;

/// Of the parts that want an element, the one with the lowest rank decides where it leads.
#[derive(Clone, PartialEq)]
struct Claim {
    rank: u8,
    /// As JSON; empty in a set that is no map.
    verdict: String,
}

impl Part {
    pub fn chain(&mut self, name: &str, rules: Vec<Value>) {
        self.chains.insert(name.to_owned(), (json!({}), rules));
    }

    pub fn base_chain(&mut self, kind: &str, hook: &str, priority: i32, rules: &[Value]) {
        let declaration = json!({"type": kind, "hook": hook, "prio": priority, "policy": "accept"});
        self.chains.insert(format!("{BASE_PREFIX}{kind}-{hook}.{priority}"), (declaration, rules.to_vec()));
    }

    /// With `"map": "verdict"` in the declaration, it is a map.
    pub fn set(&mut self, name: &str, declaration: Value) {
        self.sets.insert(name.to_owned(), declaration);
    }

    pub fn member(&mut self, set: &str, key: Value) {
        self.elements.insert((set.to_owned(), key.to_string()).into(), Claim { rank: 0, verdict: String::new() });
    }

    pub fn entry(&mut self, map: &str, key: Value, verdict: Value, rank: u8) {
        self.elements
            .entry((map.to_owned(), key.to_string()).into())
            .or_insert(Claim { rank, verdict: verdict.to_string() });
    }
}

/// What the kernel has of a part. Rules are kept only as a hash.
#[derive(Default)]
struct Held {
    chains: Vec<(String, u64)>,
    sets: Vec<String>,
    elements: Vec<ElementId>,
}

#[derive(Default)]
struct Ledger {
    parts: HashMap<Arc<str>, Held>,
    /// The claims are sorted, the winner first.
    elements: HashMap<ElementId, Vec<(Claim, Arc<str>)>>,
}

/// Commands, in the order in which they must run: a thing exists before it is referred to, and goes after.
#[derive(Default)]
struct Phases {
    declare: Vec<String>,
    fill: Vec<String>,
    empty: Vec<String>,
    delete: Vec<String>,
}

pub struct Table {
    family: &'static str,
    name: &'static str,
    /// Absent while the kernel's table is not known, as after an error.
    ledger: Option<Ledger>,
}

impl Table {
    pub fn new(family: &'static str, name: &'static str) -> Self {
        Self { family, name, ledger: None }
    }

    /// If not, the next update must have all the parts, and replaces the table.
    pub fn is_known(&self) -> bool {
        self.ledger.is_some()
    }

    /// Replaces the parts of these owners in one transaction. A table with nothing in it is removed.
    pub async fn update(&mut self, parts: Vec<(String, Part)>) -> anyhow::Result<()> {
        let (ledger, commands) = self.plan(parts);
        if !commands.is_empty() {
            program::apply(self.family, &commands).await?;
        }
        self.ledger = Some(ledger);
        Ok(())
    }

    /// Forgets a table that someone has flushed or deleted.
    pub async fn check(&mut self) {
        let held = self.ledger.iter().flat_map(|ledger| ledger.parts.values()).flat_map(|held| &held.chains);
        let Some(chain) = held.map(|(name, _)| name).find(|name| name.starts_with(BASE_PREFIX)).cloned() else {
            return;
        };
        let listed = program::list(&["--json", "list", "chain", self.family, self.name, &chain]).await;
        if !listed.is_some_and(|text| text.contains("\"rule\"")) {
            tracing::warn!(
                "someone has removed the rules of the nftables table {} {}; restoring them",
                self.family,
                self.name
            );
            self.ledger = None;
        }
    }

    fn command(&self, verb: &str, object: &str, mut body: Value) -> String {
        body["family"] = self.family.into();
        body[if object == "table" { "name" } else { "table" }] = self.name.into();
        json!({verb: {object: body}}).to_string()
    }

    fn named(&self, verb: &str, object: &str, name: &str, mut body: Value) -> String {
        body["name"] = name.into();
        self.command(verb, object, body)
    }

    fn plan(&mut self, parts: Vec<(String, Part)>) -> (Ledger, Vec<String>) {
        let (is_known, mut ledger) = (self.is_known(), self.ledger.take().unwrap_or_default());
        let (had_content, mut phases, mut before) = (!ledger.parts.is_empty(), Phases::default(), BTreeMap::new());
        for (owner, part) in parts {
            self.replace(&mut ledger, owner.into(), part, &mut phases, &mut before);
        }
        for (id, old) in before {
            let new = ledger.elements.get(&id).map(|claims| &claims[0].0.verdict);
            let command = |verb, element: &str| {
                let (table, set) = (json!(self.name), json!(id.0));
                format!(
                    r#"{{"{verb}": {{"element": {{"family": "{}", "table": {table}, "name": {set}, "elem": [{element}]}}}}}}"#,
                    self.family
                )
            };
            if old.as_ref() != new {
                phases.fill.extend(old.map(|_| command("delete", &id.1)));
                phases.fill.extend(
                    new.map(|to| {
                        command("add", &if to.is_empty() { id.1.clone() } else { format!("[{}, {to}]", id.1) })
                    }),
                );
            }
        }
        let [add, delete] = ["add", "delete"].map(|verb| self.command(verb, "table", json!({})));
        let Phases { declare, fill, empty, delete: deletions } = phases;
        let commands = match (is_known && had_content, ledger.parts.is_empty()) {
            (false, true) if is_known => Vec::new(),
            (_, true) => vec![add, delete],
            (true, false) => [declare, fill, empty, deletions].concat(),
            (false, false) => [vec![add.clone(), delete, add], declare, fill].concat(),
        };
        (ledger, commands)
    }

    /// `before` gets the verdict that each element had before this transaction, if it existed.
    fn replace(
        &self,
        ledger: &mut Ledger,
        owner: Arc<str>,
        part: Part,
        phases: &mut Phases,
        before: &mut BTreeMap<ElementId, Option<String>>,
    ) {
        let (old, mut new) = (ledger.parts.remove(&owner).unwrap_or_default(), Held::default());
        for (name, _) in old.chains.iter().filter(|(name, _)| !part.chains.contains_key(name)) {
            phases.empty.push(self.named("flush", "chain", name, json!({})));
            phases.delete.push(self.named("delete", "chain", name, json!({})));
        }
        let gone = old.sets.iter().filter(|name| !part.sets.contains_key(*name));
        phases.delete.extend(gone.map(|name| self.named("delete", "set", name, json!({}))));
        for (name, declaration) in part.sets {
            let object = if declaration.get("map").is_some() { "map" } else { "set" };
            phases.declare.extend((!old.sets.contains(&name)).then(|| self.named("add", object, &name, declaration)));
            new.sets.push(name);
        }
        for (name, (declaration, rules)) in part.chains {
            let mut hasher = DefaultHasher::new();
            rules.hash(&mut hasher);
            let (hash, held) = (hasher.finish(), old.chains.binary_search_by(|(own, _)| own.cmp(&name)));
            match held.map(|index| old.chains[index].1) {
                Ok(held) if held == hash => {}
                held => {
                    let (verb, body) = if held.is_ok() { ("flush", json!({})) } else { ("add", declaration) };
                    phases.declare.push(self.named(verb, "chain", &name, body));
                    phases.fill.extend(
                        rules.into_iter().map(|rule| self.command("add", "rule", json!({"chain": name, "expr": rule}))),
                    );
                }
            }
            new.chains.push((name, hash));
        }

        let withdrawn = old.elements.into_iter().map(|id| (id, None));
        new.elements = part.elements.keys().cloned().collect();
        for (id, claim) in withdrawn.chain(part.elements.into_iter().map(|(id, claim)| (id, Some(claim)))) {
            let mut claims = ledger.elements.remove(&id).unwrap_or_default();
            before.entry(id.clone()).or_insert_with(|| claims.first().map(|(claim, _)| claim.verdict.clone()));
            claims.retain(|(_, other)| *other != owner);
            claims.extend(claim.map(|claim| (claim, owner.clone())));
            claims.sort_by(|one, other| (one.0.rank, &one.1).cmp(&(other.0.rank, &other.1)));
            claims.shrink_to_fit();
            ledger.elements.extend((!claims.is_empty()).then_some((id, claims)));
        }
        if new.chains.len() + new.sets.len() + new.elements.len() > 0 {
            ledger.parts.insert(owner, new);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(verdict: &str, rank: u8) -> Part {
        let mut part = Part::default();
        part.chain(verdict, vec![json!([])]);
        part.entry("map", "key".into(), verdict.into(), rank);
        part
    }

    /// Such as `add chain`.
    fn update(table: &mut Table, owner: &str, part: Part) -> Vec<String> {
        let (ledger, commands) = table.plan(vec![(owner.into(), part)]);
        table.ledger = Some(ledger);
        let summary = |command: &String| command.split('"').skip(1).step_by(2).take(2).collect::<Vec<_>>().join(" ");
        commands.iter().map(summary).collect()
    }

    #[test]
    fn only_what_has_changed_is_sent_and_the_lowest_rank_holds_a_shared_element() {
        let mut table = Table::new("ip", "test");
        assert_eq!(update(&mut table, "b", part("b", 0))[3..], ["add chain", "add rule", "add element"]);
        assert_eq!(update(&mut table, "b", part("b", 0)), [""; 0]);
        assert_eq!(update(&mut table, "a", part("a", 1)), ["add chain", "add rule"]);
        assert_eq!(
            update(&mut table, "b", Part::default()),
            ["delete element", "add element", "flush chain", "delete chain"]
        );
        assert_eq!(update(&mut table, "a", Part::default()), ["add table", "delete table"]);
        assert_eq!(update(&mut table, "a", Part::default()), [""; 0]);
    }
}
