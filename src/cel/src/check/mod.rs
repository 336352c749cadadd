//! Resolves names, infers types and estimates the worst cost. In doubt it accepts, and takes the lower cost.

mod constants;
mod cost;
mod macros;
mod signatures;
mod sort;

use cel::common::ast::operators as op;
use cost::{Estimate, Origin, Size, cost};
pub use sort::Sort;

use crate::tree::{Node, Style};
use crate::{Declared, Effort, library};

/// Of starting the parser.
const BASE_STEPS: usize = 500;
const STEPS_PER_BYTE: usize = 3;

/// What an expression can see.
#[derive(Clone, Default)]
pub struct Scope<'a> {
    /// Of two with one name, the later counts.
    pub variables: Vec<(&'a str, Sort<'a>)>,
    /// What bounds the sizes of the variables, if costs matter.
    pub root: Option<&'a dyn Declared>,
}

pub struct Checked<'a> {
    pub sort: Sort<'a>,
    /// Of one run, at worst.
    pub cost: u64,
    tree: Node,
}

impl Checked<'_> {
    pub fn mentions(&self, variable: &str) -> bool {
        self.tree.mentions(variable)
    }
}

pub fn check<'a>(source: &str, scope: &Scope<'a>, effort: &Effort) -> Result<Checked<'a>, String> {
    if !effort.spend(BASE_STEPS + STEPS_PER_BYTE * source.len()) {
        return Err(Effort::EXHAUSTED.into());
    }
    let (tree, root) = (crate::parse(source)?, scope.root.map_or(Origin::Untraced, Origin::Declared));
    let whole = Checker { scope, effort, root, locals: Vec::new(), may_mix: false }.visit(&tree)?;
    Ok(Checked { sort: whole.sort, cost: whole.cost.0, tree })
}

type Outcome<'a> = Result<Estimate<'a>, String>;

struct Checker<'s, 'n, 'a> {
    scope: &'s Scope<'a>,
    effort: &'s Effort,
    root: Origin<'a>,
    locals: Vec<(&'n str, Estimate<'a>)>,
    /// Whether a list or map may have entries of several types, as it may inside a call of `format`.
    may_mix: bool,
}

fn undeclared(name: &str) -> String {
    format!("undeclared reference to '{name}'")
}

fn mismatch(wanted: &Sort, found: &Sort) -> String {
    format!("expected type '{wanted}' but found '{found}'")
}

fn expect<'a>(found: &Sort<'a>, wanted: &Sort<'a>) -> Result<(), String> {
    found.join(wanted).map(drop).ok_or_else(|| mismatch(wanted, found))
}

impl<'n, 'a> Checker<'_, 'n, 'a> {
    /// The parser has limited the depth.
    fn visit(&mut self, node: &'n Node) -> Outcome<'a> {
        match node {
            Node::Select(operand, name) if library::qualified_type(operand, name).is_some() => self.name("type"),
            Node::Select(operand, name) => self.select(operand, name, false),
            Node::Has(operand, name) => self.has(operand, name),
            Node::List(items) => self.items(items).and_then(|items| self.list(&items)),
            Node::Map(entries) => self.map(entries),
            Node::Macro(each) => self.expand(each),
            Node::Call(name, written, style) => match (&**name, &**written) {
                (op::OPT_SELECT, [operand, Node::Text(name)]) => self.select(operand, name, true),
                _ => self.call(name, written, *style),
            },
            leaf => self.leaf(leaf),
        }
    }

    fn leaf(&self, node: &Node) -> Outcome<'a> {
        let (sort, size) = match node {
            Node::Name(name) => return self.name(name),
            Node::Bool(_) => (Sort::Bool, 1),
            Node::Int(_) => (Sort::Int, 1),
            Node::Uint(_) => (Sort::Uint, 1),
            Node::Double(_) => (Sort::Double, 1),
            Node::Text(text) => (Sort::String, text.chars().count()),
            Node::Bytes(bytes) => (Sort::Bytes, bytes.len()),
            _ => (Sort::Null, 1),
        };
        Ok(Estimate::new(sort, cost(0)).sized(Size::exactly(size)))
    }

    fn name(&self, name: &str) -> Outcome<'a> {
        if let Some((_, local)) = self.locals.iter().rfind(|(own, _)| *own == name) {
            return Ok(Estimate { cost: cost(1), ..local.clone() });
        }
        let sort = match self.scope.variables.iter().rfind(|(own, _)| *own == name) {
            Some((_, sort)) => sort.clone(),
            None if library::TYPES.contains(&name) => Sort::Type,
            // The start of the names of protobuf's types.
            None if name == "google" => Sort::Unknown,
            None => return Err(undeclared(name)),
        };
        Ok(Estimate { origin: self.root, ..Estimate::new(sort, cost(1)) })
    }

    fn has(&mut self, operand: &'n Node, name: &str) -> Outcome<'a> {
        let of = self.visit(operand)?;
        member(&of.sort, name, false).map(|_| Estimate::new(Sort::Bool, of.cost))
    }

    fn select(&mut self, operand: &'n Node, name: &str, is_optional: bool) -> Outcome<'a> {
        let of = self.visit(operand)?;
        let sort = member(&of.sort, name, is_optional)?;
        if is_optional {
            return Ok(Estimate::new(sort, of.cost + cost(1)));
        }
        let is_lookup = matches!(of.sort, Sort::Map(..) | Sort::Record(_) | Sort::Object(_));
        let origin = of.origin.part(self.root, |whole| whole.member(&crate::unescape(name)).map(Origin::Declared));
        Ok(Estimate { origin, ..Estimate::new(sort, of.cost + cost(is_lookup.into())) })
    }

    /// An item or value, which may be marked as one that is left out if it is empty.
    fn entry(&mut self, node: &'n Node, is_optional: bool) -> Outcome<'a> {
        let entry = self.visit(node)?;
        match &entry.sort {
            Sort::Optional(inner) if is_optional => Ok(Estimate { sort: (**inner).clone(), ..entry }),
            other if is_optional && !other.is_vague() => Err(mismatch(&Sort::optional(other.clone()), other)),
            _ => Ok(entry),
        }
    }

    fn items(&mut self, items: &'n [(Node, bool)]) -> Result<Vec<Estimate<'a>>, String> {
        items.iter().map(|(item, is_optional)| self.entry(item, *is_optional)).collect()
    }

    /// What the items, the keys or the values of a literal have in common, with the cost of them all.
    fn common(&self, parts: &[Estimate<'a>]) -> Outcome<'a> {
        let Some(first) = parts.first() else {
            return Ok(Estimate::new(Sort::Unknown, cost(0)).sized(Size::exactly(0)));
        };
        parts[1..].iter().try_fold(first.clone(), |all, part| {
            if !self.may_mix && !first.sort.is_like(&part.sort) {
                return Err(mismatch(&first.sort, &part.sort));
            }
            let sort = all.sort.join(&part.sort).unwrap_or(Sort::Dyn);
            Ok(Estimate::new(sort, all.cost + part.cost).sized(all.size().either(part.size())))
        })
    }

    fn list(&self, items: &[Estimate<'a>]) -> Outcome<'a> {
        let item = self.common(items)?;
        let entries = Some([Size::exactly(1), item.size()]);
        let list = Estimate::new(Sort::list(item.sort), item.cost + cost(10));
        Ok(Estimate { entries, ..list.sized(Size::exactly(items.len())) })
    }

    fn map(&mut self, written: &'n [(Node, Node, bool)]) -> Outcome<'a> {
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for (key, value, is_optional) in written {
            keys.push(self.visit(key)?);
            values.push(self.entry(value, *is_optional)?);
        }
        let (key, value) = (self.common(&keys)?, self.common(&values)?);
        let entries = Some([key.size(), value.size()]);
        let map = Estimate::new(Sort::map(key.sort, value.sort), key.cost + value.cost + cost(30));
        Ok(Estimate { entries, ..map.sized(Size::exactly(written.len())) })
    }

    fn call(&mut self, name: &str, written: &'n [Node], style: Style) -> Outcome<'a> {
        let (outer, mut arguments) = (self.may_mix, Vec::new());
        self.may_mix |= name == "format";
        for argument in written {
            arguments.push(match (name, &written[0], argument) {
                ("format", Node::Text(template), Node::List(values)) => self.format_values(template, values)?,
                _ => self.visit(argument)?,
            });
        }
        self.may_mix = outer;
        self.resolve(name, written, style, &arguments)
    }

    fn format_values(&mut self, template: &str, values: &'n [(Node, bool)]) -> Outcome<'a> {
        let values = self.items(values)?;
        constants::format_problem(template, &values).map_or_else(|| self.list(&values), Err)
    }

    /// Arguments of vague types fit several signatures, any of which may be the one that runs.
    fn resolve(&self, name: &str, written: &[Node], style: Style, arguments: &[Estimate<'a>]) -> Outcome<'a> {
        let sorts: Vec<_> = arguments.iter().map(|argument| argument.sort.clone()).collect();
        let candidates = signatures::named(name).ok_or_else(|| undeclared(name))?.iter();
        let fitting = candidates
            .filter_map(|it| Some(cost::of_call(it.price, it.apply(style, &sorts)?, (arguments, written), self.root)));
        let is_guess = sorts.iter().any(Sort::has_unknown);
        let merged = fitting.reduce(|one, other| {
            let vague = if is_guess { Sort::Unknown } else { Sort::Dyn };
            let sort = if one.sort == other.sort { one.sort.clone() } else { vague };
            let size = one.size.into_iter().chain(other.size).reduce(Size::either);
            let cost = if is_guess { one.cost.min(other.cost) } else { one.cost.max(other.cost) };
            Estimate { sort, size, cost, ..one }
        });
        let found = merged.ok_or_else(|| {
            let sorts = Vec::from_iter(sorts.iter().take(10).map(Sort::to_string)).join(", ");
            format!("found no matching overload for '{name}' applied to '({sorts})'")
        })?;
        constants::problem(name, written, self.effort).map_or(Ok(found), Err)
    }
}

fn member<'a>(of: &Sort<'a>, name: &str, is_optional: bool) -> Result<Sort<'a>, String> {
    let (of, is_optional) = if let Sort::Optional(inner) = of { (&**inner, true) } else { (of, is_optional) };
    let found = match of {
        Sort::Record(members) => members.get(name).cloned(),
        Sort::Object(object) => object.member(&crate::unescape(name)).filter(|it| it.is_visible()).map(Sort::of),
        Sort::Map(_, value) => Some((**value).clone()),
        Sort::Opaque("authorizer") if name == "requestResource" => Some(Sort::Opaque("resource_check")),
        vague if vague.is_vague() => Some(vague.clone()),
        other => return Err(format!("type '{other}' does not support field selection")),
    };
    let found = found.ok_or_else(|| format!("undefined field '{name}'"))?;
    Ok(if is_optional { Sort::optional(found) } else { found })
}
