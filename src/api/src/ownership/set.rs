//! Sets of fields, as trees whose edges are written as in `fieldsV1`: `f:NAME`, `k:{KEYS}` and `v:VALUE`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::json::Json;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet {
    /// Whether the path to this node is itself in the set.
    pub member: bool,
    /// No child is empty.
    pub children: BTreeMap<String, FieldSet>,
}

pub fn field_edge(name: &str) -> String {
    ["f:", name].concat()
}

impl FieldSet {
    pub const LEAF: Self = Self { member: true, children: BTreeMap::new() };

    pub fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub fn add_child(&mut self, edge: String, child: Self) {
        if !child.is_empty() {
            self.children.entry(edge).or_default().add(child);
        }
    }

    pub fn add(&mut self, other: Self) {
        self.member |= other.member;
        if self.children.is_empty() {
            self.children = other.children;
        } else {
            other.children.into_iter().for_each(|(edge, child)| self.add_child(edge, child));
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        self.children.retain(|edge, child| {
            other.children.get(edge).inspect(|theirs| child.subtract(theirs));
            !child.is_empty()
        });
    }

    /// Removes the field at a dotted path, with all that is beneath it.
    pub fn remove_field(&mut self, path: &str) {
        let (name, rest) = path.split_once('.').unwrap_or((path, ""));
        if let Some((edge, mut child)) = self.children.remove_entry(&field_edge(name)).filter(|_| !rest.is_empty()) {
            child.remove_field(rest);
            self.add_child(edge, child);
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = Self { member: self.member && other.member, ..Self::default() };
        for (edge, child) in &self.children {
            other.children.get(edge).inspect(|theirs| both.add_child(edge.clone(), child.intersection(theirs)));
        }
        both
    }

    /// `None` if `value` is not in the `fieldsV1` format.
    pub fn parse(value: &Value) -> Option<Self> {
        let mut set = Self::default();
        for (edge, child) in value.as_object()? {
            let edge = match edge.split_at_checked(2) {
                _ if edge == "." => {
                    set.member = true;
                    continue;
                }
                Some(("f:" | "i:", _)) => edge.clone(),
                Some((prefix @ ("k:" | "v:"), json)) => {
                    format!("{prefix}{}", serde_json::from_str::<Value>(json).ok()?)
                }
                _ => return None,
            };
            let child = Self::parse(child)?;
            set.add_child(edge, if child.is_empty() { Self::LEAF } else { child });
        }
        Some(set)
    }

    pub fn to_json(&self) -> Value {
        let own = (self.member && !self.children.is_empty()).then(|| (".", Value::Object(Default::default())));
        own.into_iter().chain(self.children.iter().map(|(edge, child)| (edge.as_str(), child.to_json()))).collect()
    }

    /// The members as conflicts name them, such as `.spec.containers[name="web"].image`.
    pub fn paths(&self) -> Vec<String> {
        let below = self.children.iter().flat_map(|(edge, child)| {
            let step = match edge.split_at(2) {
                ("f:", name) => format!(".{name}"),
                ("k:", keys) => {
                    let keys: Value = serde_json::from_str(keys).unwrap_or_default();
                    format!(
                        "[{}]",
                        keys.entries().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
                    )
                }
                (_, value) => format!("[={value}]"),
            };
            child.paths().into_iter().map(move |rest| format!("{step}{rest}"))
        });
        self.member.then(String::new).into_iter().chain(below).collect()
    }
}
