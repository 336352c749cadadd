//! Resolves names and infers coarse types. It refuses only what is certainly wrong.

use ::cel::IdedExpr;
use ::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators as op};

use crate::{Declaration, Declared, library};

pub const MAX_DEPTH: usize = 250;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sort<'a> {
    Bool,
    Number,
    String,
    Null,
    List,
    Map,
    Record(&'a [(&'a str, Sort<'a>)]),
    /// An object, map or list whose contents a schema describes.
    Described(&'a dyn Declared),
    /// Known only at run time. That is not good enough for a result.
    Dyn,
    /// Beyond this checker, and so accepted anywhere.
    Unknown,
}

impl<'a> Sort<'a> {
    pub fn of(declared: &'a dyn Declared) -> Self {
        match declared.declaration() {
            Declaration::Bool => Self::Bool,
            Declaration::Integer | Declaration::Double => Self::Number,
            Declaration::String("byte" | "date" | "date-time" | "duration") => Self::Unknown,
            Declaration::String(_) => Self::String,
            Declaration::Any => Self::Dyn,
            Declaration::Object | Declaration::Map | Declaration::List { .. } => Self::Described(declared),
        }
    }

    fn outline(self) -> Self {
        let Self::Described(declared) = self else { return self };
        match declared.declaration() {
            Declaration::List { .. } => Self::List,
            Declaration::Map => Self::Map,
            _ => Self::Record(&[]),
        }
    }

    fn element(self) -> Self {
        let Self::Described(declared) = self else { return Self::Unknown };
        declared.element().map_or(Self::Unknown, Self::of)
    }

    pub fn name(&self) -> String {
        match self.outline() {
            Self::Record(_) => "object".into(),
            other => format!("{other:?}").to_lowercase(),
        }
    }

    fn is_definite(self) -> bool {
        !matches!(self, Self::Dyn | Self::Unknown | Self::Null)
    }

    fn may_be(self, other: Sort) -> bool {
        !self.is_definite() || !other.is_definite() || self.outline() == other.outline()
    }
}

type Outcome<'a> = Result<Sort<'a>, String>;

pub fn sort_of<'a>(expression: &IdedExpr, scope: &[(&'a str, Sort<'a>)]) -> Outcome<'a> {
    Checker { scope, locals: Vec::new(), depth: 0 }.visit(expression)
}

struct Checker<'s, 'a> {
    scope: &'s [(&'a str, Sort<'a>)],
    locals: Vec<(String, Sort<'a>)>,
    depth: usize,
}

fn find<'a>(members: &[(&str, Sort<'a>)], name: &str) -> Option<Sort<'a>> {
    members.iter().rev().find(|(own, _)| *own == name).map(|(_, sort)| *sort)
}

fn undeclared(name: &str) -> String {
    format!("undeclared reference to '{name}'")
}

impl<'a> Checker<'_, 'a> {
    fn visit(&mut self, node: &IdedExpr) -> Outcome<'a> {
        if self.depth == MAX_DEPTH {
            return Err(format!("the expression nests more than {MAX_DEPTH} levels deep"));
        }
        self.depth += 1;
        let outcome = self.infer(&node.expr);
        self.depth -= 1;
        outcome
    }

    fn visit_all<'e>(&mut self, nodes: impl IntoIterator<Item = &'e IdedExpr>) -> Result<Vec<Sort<'a>>, String> {
        nodes.into_iter().map(|node| self.visit(node)).collect()
    }

    fn visit_with<'e>(
        &mut self,
        locals: Vec<(String, Sort<'a>)>,
        nodes: impl IntoIterator<Item = &'e IdedExpr>,
    ) -> Result<(), String> {
        let outer = self.locals.len();
        self.locals.extend(locals);
        self.visit_all(nodes)?;
        self.locals.truncate(outer);
        Ok(())
    }

    fn infer(&mut self, expression: &Expr) -> Outcome<'a> {
        Ok(match expression {
            Expr::Literal(LiteralValue::Boolean(_)) => Sort::Bool,
            Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_)) => Sort::Number,
            Expr::Literal(LiteralValue::String(_)) => Sort::String,
            Expr::Literal(LiteralValue::Null) => Sort::Null,
            Expr::Literal(LiteralValue::Bytes(_)) | Expr::Unspecified => Sort::Unknown,

            Expr::Ident(name) => self
                .locals
                .iter()
                .rfind(|(own, _)| own == name)
                .map(|(_, sort)| *sort)
                .or(find(self.scope, name))
                .or(library::lists(library::GLOBALS, name).then_some(Sort::Unknown))
                .ok_or_else(|| undeclared(name))?,
            Expr::Select(select) => {
                let member = match self.visit(&select.operand)? {
                    Sort::Record(members) => {
                        find(members, &select.field).ok_or_else(|| format!("undefined field '{}'", select.field))?
                    }
                    Sort::Described(object) if object.declaration() == Declaration::Object => {
                        let member = object.member(&crate::unescape(&select.field));
                        member.map(Sort::of).ok_or_else(|| format!("undefined field '{}'", select.field))?
                    }
                    map if map.outline() == Sort::Map => map.element(),
                    Sort::Dyn => Sort::Dyn,
                    Sort::Unknown => Sort::Unknown,
                    other => return Err(format!("type '{}' does not support field selection", other.name())),
                };
                if select.test { Sort::Bool } else { member }
            }
            Expr::List(list) => self.visit_all(&list.elements).map(|_| Sort::List)?,
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.visit_all([&entry.key, &entry.value])?;
                    }
                }
                Sort::Map
            }
            Expr::Struct(literal) => return Err(undeclared(&literal.type_name)),
            Expr::Comprehension(each) => {
                let range = self.visit(&each.iter_range)?;
                let item = if range.outline() == Sort::List { range.element() } else { Sort::Unknown };
                let locals = vec![(each.iter_var.clone(), item), (each.accu_var.clone(), Sort::Unknown)];
                self.visit_with(locals, [&each.loop_step])?;
                // `exists_one` counts, and then compares the count.
                if self.visit(&each.accu_init)? == Sort::List { Sort::List } else { Sort::Bool }
            }
            Expr::Call(call) => self.call(call)?,
        })
    }

    fn call(&mut self, call: &CallExpr) -> Outcome<'a> {
        let name = call.func_name.as_str();
        if name != "bind" {
            self.visit_all(call.target.as_deref())?;
        }
        if let Some((count, result)) = library::binder(name) {
            let variable = |node: &IdedExpr| {
                if let Expr::Ident(name) = &node.expr { Some((name.clone(), Sort::Unknown)) } else { None }
            };
            let (variables, body) = call.args.split_at_checked(count).ok_or_else(|| undeclared(name))?;
            let variables = variables.iter().map(variable).collect::<Option<_>>();
            self.visit_with(variables.ok_or("a macro's variable must be a simple name")?, body)?;
            return Ok(result);
        }
        let operands = self.visit_all(&call.args)?;
        let (fits, result) = match (name, &operands[..]) {
            (op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT, all) => {
                (all.iter().all(|sort| sort.may_be(Sort::Bool)), Sort::Bool)
            }
            (op::EQUALS | op::NOT_EQUALS | op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS, [a, b]) => {
                (a.may_be(*b), Sort::Bool)
            }
            (op::IN, [_, within]) => (within.may_be(Sort::List) || within.may_be(Sort::Map), Sort::Bool),
            (op::CONDITIONAL, [test, a, b]) => {
                (test.may_be(Sort::Bool) && a.may_be(*b), if a == b { *a } else { Sort::Unknown })
            }
            (op::ADD | op::MULTIPLY | op::DIVIDE | op::MODULO | op::SUBSTRACT, [a, b]) => (
                a.may_be(*b),
                [*a, *b].into_iter().find(|sort| sort.is_definite()).map_or(Sort::Unknown, Sort::outline),
            ),
            (op::NEGATE, [a]) => (a.may_be(Sort::Number), Sort::Number),
            (op::INDEX, [within, _]) => (true, within.element()),
            (op::INDEX | op::OPT_INDEX | op::OPT_SELECT, _) => (true, Sort::Unknown),
            _ => (true, library::result_of(name).ok_or_else(|| undeclared(name))?),
        };
        let sorts = || operands.iter().map(Sort::name).collect::<Vec<_>>().join(", ");
        if fits {
            Ok(result)
        } else {
            Err(format!("found no matching overload for '{name}' applied to '({})'", sorts()))
        }
    }
}
