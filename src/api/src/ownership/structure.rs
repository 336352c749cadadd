//! How the schema divides a value into parts that can be owned apart.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::set::{FieldSet, field_edge};
use crate::json::Json;
use crate::schema::{Field, ListType, Shape, Type};

/// The schema of a custom resource, or of a place in one.
pub trait Layout {
    fn division(&self) -> Division<'_>;
    fn property(&self, name: &str) -> Option<&dyn Layout>;
    /// That of a list's items, or of the entries that are not properties.
    fn element(&self) -> Option<&dyn Layout>;
    fn default(&self) -> Option<&Value>;
    /// Whether it has `apiVersion`, `kind` and `metadata` of its own.
    fn is_resource(&self) -> bool;
}

pub enum Division<'a> {
    Atomic,
    Fields,
    /// By these keys; by value if there are none.
    Items(&'a [String]),
    /// The schema allows anything.
    Deduced,
}

#[derive(Clone, Copy)]
pub enum Structure<'a> {
    /// Owned and replaced whole.
    Atomic,
    Struct(&'static Type),
    Map(&'static Shape),
    /// Items are told apart by their keys, or by their value if the list is a set.
    List {
        item: &'static Shape,
        keys: &'static [&'static str],
    },
    Object(&'a dyn Layout),
    Items(&'a dyn Layout, &'a [String]),
    /// Objects divide into their fields, and all else is atomic.
    Deduced,
}

impl<'a> Structure<'a> {
    fn of_layout(layout: &'a dyn Layout) -> Self {
        match layout.division() {
            Division::Atomic => Self::Atomic,
            Division::Fields => Self::Object(layout),
            Division::Items(keys) => Self::Items(layout, keys),
            Division::Deduced => Self::Deduced,
        }
    }

    fn is_list(self) -> bool {
        matches!(self, Self::List { .. } | Self::Items(..))
    }

    fn has_fields(self) -> bool {
        matches!(self, Self::Struct(_) | Self::Map(_) | Self::Object(_) | Self::Deduced)
    }

    /// Whether `name` is a field that the schema names, rather than an entry or item.
    fn declares(self, name: &str) -> bool {
        match self {
            Self::Object(of) => of.property(name).is_some() || (of.is_resource() && name == "metadata"),
            _ => matches!(self, Self::Struct(_)),
        }
    }

    fn of_field(field: &'static Field) -> Self {
        match (&field.shape, &field.list_type, field.atomic) {
            (_, _, Some(true)) | (_, Some(ListType::Atomic), _) => Self::Atomic,
            (Shape::Struct(id), _, Some(false)) => Self::Struct(id.get()),
            (Shape::List(item), Some(ListType::Map(keys)), _) => Self::List { item, keys },
            (Shape::List(item), Some(ListType::Set), _) => Self::List { item, keys: &[] },
            (Shape::List(item), None, _) if field.patch_strategy.contains("merge") => Self::List {
                item,
                keys: if field.merge_key.is_empty() { &[] } else { std::slice::from_ref(&field.merge_key) },
            },
            (shape, ..) => Self::of_shape(shape),
        }
    }

    fn of_shape(shape: &'static Shape) -> Self {
        match shape {
            Shape::Struct(id) if !id.get().atomic => Self::Struct(id.get()),
            Shape::Map(item) => Self::Map(item),
            _ => Self::Atomic,
        }
    }

    /// That of the field or entry `name`, or of any item of a list.
    fn child(self, name: &str) -> Self {
        match self {
            Self::Struct(of) => of.field(name).map_or(Self::Atomic, Self::of_field),
            Self::Map(item) | Self::List { item, .. } => Self::of_shape(item),
            Self::Object(of) if of.is_resource() && name == "metadata" => {
                Type::named("meta.v1.ObjectMeta").map_or(Self::Deduced, Self::Struct)
            }
            Self::Object(of) | Self::Items(of, _) => {
                of.property(name).or(of.element()).map_or(Self::Deduced, Self::of_layout)
            }
            Self::Atomic | Self::Deduced => self,
        }
    }

    /// The edge to an item of a list. A key that is left out has its default.
    fn item_edge(self, value: &Value) -> String {
        let key = |name: &str, default: Option<&Value>| {
            Some((name.to_owned(), value.get(name).filter(|key| !key.is_null()).or(default)?.clone()))
        };
        let keys = match self {
            Self::List { item, keys: keys @ [_, ..] } => {
                let default = |name: &str| item.inner_type()?.field(name)?.default.as_ref();
                keys.iter().filter_map(|name| key(name, default(name))).collect()
            }
            Self::Items(list, keys @ [_, ..]) => {
                let default = |name: &str| list.element()?.property(name)?.default();
                keys.iter().filter_map(|name| key(name, default(name))).collect()
            }
            _ => return format!("v:{value}"),
        };
        format!("k:{}", Value::Object(keys))
    }

    fn has_parts(self, value: &Value) -> bool {
        if self.is_list() { !value.items().is_empty() } else { self.has_fields() && value.entries().next().is_some() }
    }

    /// The parts of `value`, by their edges.
    fn parts(self, value: &Value) -> Vec<(String, &Value, Self)> {
        match self {
            Self::Atomic => Vec::new(),
            _ if self.is_list() => {
                value.items().iter().map(|item| (self.item_edge(item), item, self.child(""))).collect()
            }
            _ => value.entries().map(|(name, child)| (field_edge(name), child, self.child(name))).collect(),
        }
    }

    /// The fields that an applied configuration has an opinion on.
    pub fn fields_of(self, value: &Value) -> Result<FieldSet, String> {
        let is_leaf = matches!(self, Self::Atomic) || (matches!(self, Self::Deduced) && !value.is_object());
        let mut set = FieldSet { member: is_leaf, ..FieldSet::default() };
        for (edge, child, structure) in self.parts(value) {
            let mut below = structure.fields_of(child)?;
            below.member |=
                !self.declares(&edge[2..]) || child.is_null() || child.as_object().is_some_and(Map::is_empty);
            match edge.strip_prefix("k:").or(edge.strip_prefix("v:")) {
                Some("{}") => return Err("an item of a list omits all of its key fields".into()),
                Some(key) if set.children.contains_key(&edge) => {
                    return Err(format!("duplicate entries for key {key}"));
                }
                _ => set.add_child(edge, below),
            }
        }
        Ok(set)
    }

    /// What `new` adds to or changes in `old`, and what it removes.
    pub fn compare(self, old: Option<&Value>, new: Option<&Value>) -> (FieldSet, FieldSet) {
        let (mut changed, mut removed) = (FieldSet::default(), FieldSet::default());
        if old == new {
            return (changed, removed);
        }
        let (was, is) = (old.unwrap_or(&Value::Null), new.unwrap_or(&Value::Null));
        removed.member = new.is_none();
        changed.member = old.is_none()
            || (new.is_some() && !self.has_parts(was) && !self.has_parts(is))
            || (matches!(self, Self::Deduced) && new.is_some_and(|new| !new.is_object()));
        let mut descend = |edge: String, structure: Self, old, new| {
            let below = structure.compare(old, new);
            if !below.1.is_empty() {
                removed.add_child(edge.clone(), below.1);
            }
            changed.add_child(edge, below.0);
        };
        if self.is_list() {
            // Stored lists may repeat a key; the last of each counts.
            let mut pairs = HashMap::<_, (Option<&Value>, Option<&Value>)>::new();
            was.items().iter().for_each(|item| pairs.entry(self.item_edge(item)).or_default().0 = Some(item));
            is.items().iter().for_each(|item| pairs.entry(self.item_edge(item)).or_default().1 = Some(item));
            pairs.into_iter().for_each(|(edge, (old, new))| descend(edge, self.child(""), old, new));
        } else if self.has_fields() {
            let gone = was.entries().filter(|(name, _)| is.get(name).is_none());
            let pairs = (is.entries().map(|(name, child)| (name, was.get(name), Some(child))))
                .chain(gone.map(|(name, child)| (name, Some(child), None)));
            for (name, old, new) in pairs.filter(|(_, old, new)| old != new) {
                descend(field_edge(name), self.child(name), old, new);
            }
        }
        (changed, removed)
    }

    /// Lays `applied` over `live`.
    pub fn merge(self, live: &mut Value, applied: &Value) {
        match (live, applied) {
            (Value::Object(fields), Value::Object(_) | Value::Null) if self.has_fields() && !fields.is_empty() => {
                applied
                    .entries()
                    .for_each(|(name, child)| self.child(name).merge(fields.entry(name).or_insert(Value::Null), child));
            }
            (Value::Array(items), Value::Array(_) | Value::Null) if self.is_list() => {
                *items = self.merge_items(std::mem::take(items), applied.items())
            }
            (live, _) => *live = applied.clone(),
        }
    }

    /// The applied items come in their own order. Each of the others stays before the applied item that followed it.
    fn merge_items(self, live: Vec<Value>, applied: &[Value]) -> Vec<Value> {
        let place_of: HashMap<_, _> =
            applied.iter().enumerate().map(|(index, item)| (self.item_edge(item), index)).collect();
        let (mut bases, mut others) = (vec![None; applied.len()], Vec::new());
        for (position, item) in live.into_iter().enumerate() {
            match place_of.get(&self.item_edge(&item)) {
                Some(index) => bases[*index] = Some((position, item)),
                None => others.push((position, item)),
            }
        }
        let mut limits: Vec<_> =
            bases.iter().map(|base| base.as_ref().map_or(usize::MAX, |(position, _)| *position)).collect();
        for index in (1..limits.len()).rev().filter(|index| bases[index - 1].is_none()) {
            limits[index - 1] = limits[index];
        }
        let (mut merged, mut others) = (Vec::new(), others.into_iter().peekable());
        for ((item, base), limit) in applied.iter().zip(bases).zip(limits) {
            merged.extend(
                std::iter::from_fn(|| others.next_if(|(position, _)| *position < limit)).map(|(_, other)| other),
            );
            let mut base = base.map(|(_, base)| base).unwrap_or_default();
            self.child("").merge(&mut base, item);
            merged.push(base);
        }
        merged.extend(others.map(|(_, other)| other));
        merged
    }

    /// Removes what was `applied` before and is `owned` by nobody now.
    pub fn prune(self, value: &mut Value, applied: &FieldSet, owned: &FieldSet) {
        // Whoever has something inside a struct's field has that field too; not so for items and entries.

        let keeps = |edge: String, name: &str, child: &mut Value| {
            let (applied, owned) = (applied.children.get(&edge), owned.children.get(&edge));
            applied.inspect(|applied| self.child(name).prune(child, applied, owned.unwrap_or(&FieldSet::default())));
            let holds = |set: Option<&FieldSet>| set.is_some_and(|set| set.member || self.declares(name));
            !holds(applied) || holds(owned)
        };
        match value {
            Value::Array(items) if self.is_list() => items.retain_mut(|item| keeps(self.item_edge(item), "", item)),
            Value::Object(fields) if self.has_fields() => {
                fields.retain(|name, child| keeps(field_edge(name), name, child))
            }
            _ => {}
        }
    }
}
