//! What a call can cost at worst. Schemas are written to just fit Kubernetes' estimate, so the figures are its own,
//! even where they are far from the true work.

use std::num::Saturating;

use super::Sort;
use crate::Declared;
use crate::tree::Node;

pub type Cost = Saturating<u64>;

pub const fn cost(units: u64) -> Cost {
    Saturating(units)
}

/// Bounds on a number of bytes, items or entries.
#[derive(Clone, Copy)]
pub struct Size {
    pub least: Cost,
    pub most: Cost,
}

impl Size {
    pub const ANY: Self = Self::up_to(cost(u64::MAX));

    pub const fn exactly(count: usize) -> Self {
        Self { least: cost(count as u64), most: cost(count as u64) }
    }

    pub const fn up_to(most: Cost) -> Self {
        Self { least: cost(0), most }
    }

    pub fn either(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), most: self.most.max(other.most) }
    }

    fn plus(self, other: Self) -> Self {
        Self { least: self.least + other.least, most: self.most + other.most }
    }
}

/// Where in the schema a value comes from.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// Kubernetes takes any part of such a value for as large as the root.
    Computed,
    Declared(&'a dyn Declared),
    /// It counts as empty.
    Key,
    Untraced,
}

impl<'a> Origin<'a> {
    pub fn part(self, root: Self, find: impl FnOnce(&'a dyn Declared) -> Option<Self>) -> Self {
        match self {
            Self::Computed => root,
            Self::Declared(whole) => find(whole).unwrap_or(Self::Untraced),
            Self::Key | Self::Untraced => Self::Untraced,
        }
    }

    pub fn element(self, root: Self) -> Self {
        self.part(root, |whole| whole.element().map(Self::Declared))
    }

    fn size(self) -> Option<Size> {
        match self {
            Self::Declared(declared) => Some(Size::up_to(cost(declared.largest()))),
            Self::Key => Some(Size::exactly(0)),
            Self::Computed | Self::Untraced => None,
        }
    }
}

/// All that is known of an expression without running it.
#[derive(Clone)]
pub struct Estimate<'a> {
    pub sort: Sort<'a>,
    pub cost: Cost,
    pub origin: Origin<'a>,
    /// Where the expression itself tells.
    pub size: Option<Size>,
    /// Of the keys and the values, in a list or map that the expression makes.
    pub entries: Option<[Size; 2]>,
}

impl<'a> Estimate<'a> {
    pub fn new(sort: Sort<'a>, cost: Cost) -> Self {
        Self { sort, cost, origin: Origin::Computed, size: None, entries: None }
    }

    pub fn sized(self, size: Size) -> Self {
        Self { size: Some(size), ..self }
    }

    pub fn known_size(&self) -> Option<Size> {
        self.size.or(self.origin.size()).or(self.sort.is_scalar().then_some(Size::exactly(1)))
    }

    pub fn size(&self) -> Size {
        self.known_size().unwrap_or(Size::ANY)
    }

    /// Of an item, if this is a list.
    fn item_size(&self) -> Option<Cost> {
        let Sort::List(item) = &self.sort else { return None };
        let declared = self.origin.element(Origin::Untraced).size();
        Some(if item.has_unknown() { cost(0) } else { declared.unwrap_or(Size::ANY).most })
    }
}

fn scaled(amount: Cost, factor: f64) -> Cost {
    cost((amount.0 as f64 * factor).ceil() as u64)
}

fn reading(bytes: Cost) -> Cost {
    scaled(bytes, 0.1)
}

fn merged_entries(one: &Estimate, other: &Estimate) -> Option<[Size; 2]> {
    let (one, other) = one.entries.zip(other.entries)?;
    Some([one[0].either(other[0]), one[1].either(other[1])])
}

/// A call at one of the prices of `signatures.txt`, with its arguments. `written` is how those are spelt.
pub fn of_call<'a>(
    price: &str,
    sort: Sort<'a>,
    (arguments, written): (&[Estimate<'a>], &[Node]),
    root: Origin<'a>,
) -> Estimate<'a> {
    let of_arguments = arguments.iter().map(|argument| argument.cost).sum::<Cost>();
    let costing = |own: Cost| Estimate::new(sort.clone(), of_arguments + own);
    let first = arguments.first().map_or(Size::ANY, Estimate::size);
    let last = arguments.last().map_or(Size::ANY, Estimate::size);
    let last_number = || if let Some(Node::Int(number)) = written.last() { Some(cost(*number as u64)) } else { None };
    let parsing_last =
        || if matches!(arguments, [.., Estimate { sort: Sort::Opaque(_), .. }]) { cost(0) } else { reading(last.most) };
    match (price, arguments) {
        ("logic", _) => costing(cost(0)),
        ("choice", [test, one, other]) => Estimate {
            entries: merged_entries(one, other),
            ..Estimate::new(sort, test.cost + one.cost.max(other.cost)).sized(one.size().either(other.size()))
        },
        ("unchanged", [only]) => Estimate { size: only.known_size(), entries: only.entries, ..costing(cost(1)) },
        ("index", [within, _]) => Estimate {
            origin: within.origin.element(root),
            size: within.entries.map(|[_, value]| value),
            ..costing(cost(1))
        },
        ("equal", [Estimate { sort: Sort::Opaque(name), .. }, other]) if other.sort == arguments[0].sort => {
            costing(match *name {
                "url" => other.known_size().map_or(cost(1), |size| reading(size.most)),
                "format" => cost(7),
                _ => cost(1),
            })
        }
        ("equal" | "compare", _) => costing(reading(first.most.min(last.most))),
        ("concatenate" | "append", [one, other]) => {
            let size = first.plus(last);
            let own = if price == "append" { cost(1) } else { reading(size.most) };
            Estimate { entries: merged_entries(one, other), ..costing(own).sized(size) }
        }
        ("member", _) => costing(last.most),
        ("read", _) => costing(reading(first.most)),
        ("read-twice", _) => costing(scaled(first.most, 0.2)),
        ("read-last", _) => costing(reading(last.most)),
        ("copy", _) => costing(reading(first.most)).sized(first),
        ("encode", _) => costing(reading(first.most)).sized(Size { most: first.most * cost(4), ..first }),
        ("quote", _) => {
            costing(reading(first.most)).sized(first.plus(Size { least: cost(2), most: first.most + cost(2) }))
        }
        ("contain", _) => costing(reading(first.most) * reading(last.most)),
        ("match", [_, pattern, ..]) => {
            let search = costing(reading(first.most + cost(1)) * scaled(pattern.size().most, 0.25));
            if sort == Sort::Bool { search } else { search.sized(Size::up_to(first.most)) }
        }
        ("replace", [_, old, new, ..]) => {
            costing(scaled(first.most, 0.2)).sized(Size::up_to(replaced(first.most, old.size().least, new.size().most)))
        }
        ("split", _) => costing(scaled(first.most, 0.2)).sized(Size::up_to(last_number().unwrap_or(first.most))),
        ("join", [list, mark @ ..]) => {
            let marks = mark.first().map_or(cost(0), |mark| mark.size().most * (first.most - cost(1)));
            let length = first.most * list.item_size().unwrap_or(cost(0)) + marks;
            costing(reading(length)).sized(Size::up_to(length))
        }
        ("scan", [within, ..]) => costing(match (&within.sort, within.item_size()) {
            (Sort::List(item), Some(bytes)) if matches!(**item, Sort::String | Sort::Bytes) => {
                first.most * (cost(1) + reading(bytes))
            }
            (Sort::List(_), _) => first.most,
            _ => reading(first.most),
        }),
        ("rearrange", _) => costing(first.most + cost(11)).sized(first),
        ("sort", _) => costing(sorting(first.most)).sized(first),
        ("range", _) => {
            let count = last_number().unwrap_or(Size::ANY.most);
            costing(count + cost(11)).sized(Size::up_to(count))
        }
        ("pairs", _) => costing(first.most * last.most + cost(1)),
        ("pairs-twice", _) => costing(first.most * last.most * cost(2) + cost(1)),
        ("contain-address", _) => costing(cost(4) + parsing_last()),
        ("contain-range", _) => costing(cost(7) + parsing_last()),
        ("validate", _) => costing(reading(last.most) * cost(32)),
        _ => {
            debug_assert!(price.is_empty(), "there is no price {price}");
            costing(cost(1))
        }
    }
}

pub fn sorting(items: Cost) -> Cost {
    items * items * cost(2) + cost(11)
}

/// The length of a text after each part of `old` bytes has given way to one of `new` bytes.
fn replaced(length: Cost, old: Cost, new: Cost) -> Cost {
    match old.0 {
        0 => (length + cost(1)) * new + length,
        _ if new <= old => length,
        old => cost(length.0.div_ceil(old)) * new,
    }
}
