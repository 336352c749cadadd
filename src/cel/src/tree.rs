//! The form in which an expression is kept: smaller than the parser's, and with every macro as one node.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators as op};

use crate::library;

const MAX_DEPTH: usize = 250;

pub enum Node {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Text(Box<str>),
    Bytes(Box<[u8]>),
    Name(Box<str>),
    Select(Box<Node>, Box<str>),
    Has(Box<Node>, Box<str>),
    /// Each item with whether it is optional.
    List(Box<[(Node, bool)]>),
    Map(Box<[(Node, Node, bool)]>),
    /// A method's receiver is its first argument.
    Call(Box<str>, Box<[Node]>, Style),
    Macro(Box<Macro>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Function,
    Method,
}

pub struct Macro {
    pub name: Box<str>,
    pub range: Node,
    pub variables: Vec<Box<str>>,
    pub filter: Option<Node>,
    pub body: Node,
}

const NAMESPACES: &str = "format ip lists optional sets strings";

pub fn lower(expression: &IdedExpr, depth: usize) -> Result<Node, String> {
    if depth > MAX_DEPTH {
        return Err(format!("the expression nests more than {MAX_DEPTH} levels deep"));
    }
    let below = |child| lower(child, depth + 1);
    Ok(match &expression.expr {
        Expr::Literal(literal) => match literal {
            LiteralValue::Null => Node::Null,
            LiteralValue::Boolean(value) => Node::Bool(**value),
            LiteralValue::Int(value) => Node::Int(**value),
            LiteralValue::UInt(value) => Node::Uint(**value),
            LiteralValue::Double(value) => Node::Double(**value),
            LiteralValue::String(value) => Node::Text(value.inner().into()),
            LiteralValue::Bytes(value) => Node::Bytes(value.inner().into()),
        },
        Expr::Ident(name) => Node::Name(name.as_str().into()),
        Expr::Select(select) => {
            let make = if select.test { Node::Has } else { Node::Select };
            make(below(&select.operand)?.into(), select.field.as_str().into())
        }
        Expr::List(list) => {
            let item = |(index, item)| Ok((below(item)?, list.optional_indices.contains(&index)));
            Node::List(list.elements.iter().enumerate().map(item).collect::<Result<_, String>>()?)
        }
        Expr::Map(map) => {
            let mut entries = Vec::new();
            for entry in &map.entries {
                if let EntryExpr::MapEntry(entry) = &entry.expr {
                    entries.push((below(&entry.key)?, below(&entry.value)?, entry.optional));
                }
            }
            Node::Map(entries.into())
        }
        Expr::Comprehension(each) => Node::Macro(unexpand(each, depth + 1)?.into()),
        Expr::Call(call) => lower_call(call, depth + 1)?,
        Expr::Struct(_) | Expr::Unspecified => return Err("objects cannot be constructed here".into()),
    })
}

fn lower_call(call: &CallExpr, depth: usize) -> Result<Node, String> {
    let (name, target) = (call.func_name.as_str(), call.target.as_deref());
    let identifier =
        |node: &IdedExpr| if let Expr::Ident(name) = &node.expr { Some(Box::from(name.as_str())) } else { None };
    if let Some((count, target)) = library::bound_variables(name).zip(target) {
        let misused = || format!("the macro {name} has the wrong arguments");
        let count = if name == "existsOne" && call.args.len() == 2 { 1 } else { count };
        let (variables, rest) = call.args.split_at_checked(count).ok_or_else(misused)?;
        let (range, filter, body) = match rest {
            [value, body] if name == "bind" => (value, None, body),
            [filter, body] if name.starts_with("transform") => (target, Some(lower(filter, depth)?), body),
            [body] => (target, None, body),
            _ => return Err(misused()),
        };
        let variables = variables.iter().map(identifier).collect::<Option<_>>().ok_or_else(misused)?;
        let (range, body) = (lower(range, depth)?, lower(body, depth)?);
        return Ok(Node::Macro(Macro { name: name.into(), range, variables, filter, body }.into()));
    }
    let qualified =
        target.and_then(identifier).filter(|it| library::lists(NAMESPACES, it)).map(|it| format!("{it}.{name}"));
    // A variable may be called `ip` too.
    let qualified = qualified.filter(|full| crate::functions::is_qualified(full, call.args.len()));
    let arguments = target.filter(|_| qualified.is_none()).into_iter().chain(&call.args);
    let arguments = arguments.map(|argument| lower(argument, depth)).collect::<Result<_, _>>()?;
    let style = if target.is_some() && qualified.is_none() { Style::Method } else { Style::Function };
    Ok(Node::Call(qualified.as_deref().unwrap_or(name).into(), arguments, style))
}

/// The parser turns the standard macros into folds, in which building a list would take quadratic time.
fn unexpand(each: &ComprehensionExpr, depth: usize) -> Result<Macro, String> {
    fn operands(node: &IdedExpr) -> (&str, &[IdedExpr]) {
        match &node.expr {
            Expr::Call(call) => (&call.func_name, &call.args),
            Expr::List(list) => ("", &list.elements),
            _ => ("", &[]),
        }
    }
    let appended = |step| operands(operands(step).1.get(1)?).1.first();
    let (name, filter, body) = match (operands(&each.loop_step), &each.accu_init.expr) {
        ((op::LOGICAL_AND, [_, test]), _) => ("all", None, Some(test)),
        ((op::LOGICAL_OR, [_, test]), _) => ("exists", None, Some(test)),
        ((op::CONDITIONAL, [test, step, _]), Expr::List(_)) => ("transformList", Some(test), appended(step)),
        ((op::CONDITIONAL, [test, ..]), _) => ("existsOne", None, Some(test)),
        _ => ("transformList", None, appended(&each.loop_step)),
    };
    Ok(Macro {
        name: name.into(),
        range: lower(&each.iter_range, depth)?,
        variables: vec![each.iter_var.as_str().into()],
        filter: filter.map(|filter| lower(filter, depth)).transpose()?,
        body: lower(body.ok_or("unknown macro")?, depth)?,
    })
}

impl Node {
    pub fn mentions(&self, name: &str) -> bool {
        match self {
            Self::Name(own) => **own == *name,
            Self::Select(operand, _) | Self::Has(operand, _) => operand.mentions(name),
            Self::List(items) => items.iter().any(|(item, _)| item.mentions(name)),
            Self::Map(entries) => entries.iter().any(|(key, value, _)| key.mentions(name) || value.mentions(name)),
            Self::Call(_, arguments, _) => arguments.iter().any(|argument| argument.mentions(name)),
            Self::Macro(it) => [&it.range, &it.body].into_iter().chain(&it.filter).any(|part| part.mentions(name)),
            _ => false,
        }
    }
}
