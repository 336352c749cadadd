//! Resolves names and infers coarse types. It refuses only what is certainly wrong.

use ::cel::IdedExpr;
use ::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators as op};

use super::library;

const MAX_DEPTH: usize = 250;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sort<'a> {
    Bool,
    Number,
    String,
    Null,
    List,
    Map,
    Record(&'a [(&'a str, Sort<'a>)]),
    /// Known only at run time. That is not good enough for a result.
    Dyn,
    /// Beyond this checker, and so accepted anywhere.
    Unknown,
}

impl Sort<'_> {
    pub fn name(&self) -> String {
        if let Self::Record(_) = self { "object".into() } else { format!("{self:?}").to_lowercase() }
    }

    fn is_definite(self) -> bool {
        !matches!(self, Self::Dyn | Self::Unknown | Self::Null)
    }

    fn may_be(self, other: Sort) -> bool {
        !self.is_definite() || !other.is_definite() || self == other
    }
}

type Outcome<'a> = Result<Sort<'a>, String>;

pub fn sort_of<'a>(expression: &IdedExpr, scope: &[(&'a str, Sort<'a>)]) -> Outcome<'a> {
    Checker { scope, locals: Vec::new(), depth: 0 }.visit(expression)
}

struct Checker<'s, 'a> {
    scope: &'s [(&'a str, Sort<'a>)],
    locals: Vec<String>,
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
        locals: Vec<String>,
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
            Expr::Ident(name) if self.locals.contains(name) => Sort::Unknown,
            Expr::Ident(name) => find(self.scope, name)
                .or(library::lists(library::GLOBALS, name).then_some(Sort::Unknown))
                .ok_or_else(|| undeclared(name))?,
            Expr::Select(select) => {
                let member = match self.visit(&select.operand)? {
                    Sort::Record(members) => {
                        find(members, &select.field).ok_or_else(|| format!("undefined field '{}'", select.field))?
                    }
                    Sort::Dyn => Sort::Dyn,
                    Sort::Map | Sort::Unknown => Sort::Unknown,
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
                self.visit(&each.iter_range)?;
                let locals = [&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).cloned().collect();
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
            let variable = |node: &IdedExpr| if let Expr::Ident(name) = &node.expr { Some(name.clone()) } else { None };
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
            (op::ADD | op::MULTIPLY | op::DIVIDE | op::MODULO | op::SUBSTRACT, [a, b]) => {
                (a.may_be(*b), [*a, *b].into_iter().find(|sort| sort.is_definite()).unwrap_or(Sort::Unknown))
            }
            (op::NEGATE, [a]) => (a.may_be(Sort::Number), Sort::Number),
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
