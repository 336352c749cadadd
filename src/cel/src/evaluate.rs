//! Runs a program. Every step, and every byte that it reads or makes, is paid for from a budget.

use std::cell::OnceCell;
use std::rc::Rc;

use cel::common::ast::operators as op;

use crate::tree::{Macro, Node};
use crate::value::{Outcome, Text};
use crate::{Budget, Program, Question, Val, functions, library, operators};

/// Decides a question, and gives the reason.
type Authorize<'a> = &'a dyn Fn(&Question) -> (bool, String);

/// What expressions can see.
pub struct Activation<'a> {
    pub(crate) budget: &'a Budget,
    pub(crate) authorize: Option<Authorize<'a>>,
    names: Vec<(&'a str, Val<'a>)>,
    variables: Vec<(&'a str, &'a Program, OnceCell<Outcome<'a>>)>,
}

impl<'a> Activation<'a> {
    pub fn new(budget: &'a Budget, names: Vec<(&'a str, Val<'a>)>) -> Self {
        Self { budget, authorize: None, names, variables: Vec::new() }
    }

    /// `request` is what `authorizer.requestResource` stands for.
    pub fn with_authorizer(mut self, request: Question, authorize: Authorize<'a>) -> Self {
        self.names.push(("authorizer", Val::Authorizer(Rc::default())));
        self.names.push((REQUEST_RESOURCE, Val::Authorizer(request.into())));
        Self { authorize: Some(authorize), ..self }
    }

    /// Each is evaluated when it is first used.
    pub fn with_variables(mut self, variables: &'a [(String, Program)]) -> Self {
        self.names.push(("variables", Val::Variables));
        self.variables = variables.iter().map(|(name, program)| (name.as_str(), program, OnceCell::new())).collect();
        self
    }

    pub fn run(&self, program: &'a Program) -> Outcome<'a> {
        self.run_seeing(program, self.variables.len())
    }

    pub fn test(&self, program: &'a Program) -> Result<bool, String> {
        match self.run(program)? {
            Val::Bool(holds) => Ok(holds),
            other => Err(format!("the result is of type {}, not bool", other.type_name())),
        }
    }

    /// The text that a message expression gives, if that is one line of reasonable length.
    pub fn message(&self, program: &'a Program) -> Option<String> {
        let text = self.run(program).ok()?.as_text()?.trim().to_owned();
        ((1..=5 << 10).contains(&text.len()) && !text.contains('\n')).then_some(text)
    }

    fn run_seeing(&self, program: &'a Program, visible: usize) -> Outcome<'a> {
        let tree = program.tree.as_ref().map_err(|why| format!("compilation failed: {why}"))?;
        self.budget.for_one_expression(|| Run { activation: self, locals: Vec::new(), visible }.contained(tree))
    }
}

const REQUEST_RESOURCE: &str = "authorizer.requestResource";

struct Run<'r, 'a> {
    activation: &'r Activation<'a>,
    locals: Vec<(&'a str, Val<'a>)>,
    /// How many of the variables it may use.
    visible: usize,
}

impl<'a> Run<'_, 'a> {
    fn value(&mut self, node: &'a Node) -> Outcome<'a> {
        let _level = self.activation.budget.descend()?;
        match node {
            Node::Select(operand, name) => self.select(operand, name),
            Node::Has(operand, name) => self.has(operand, name),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Call(name, arguments, _) => self.call(name, arguments),
            Node::Macro(each) => self.expand(each),
            leaf => self.leaf(leaf),
        }
    }

    fn leaf(&self, node: &'a Node) -> Outcome<'a> {
        Ok(match node {
            Node::Bool(flag) => Val::Bool(*flag),
            Node::Int(number) => Val::Int(*number),
            Node::Uint(number) => Val::Uint(*number),
            Node::Double(number) => Val::Double(*number),
            Node::Text(text) => Val::Str(Text::Borrowed(text)),
            Node::Bytes(bytes) => {
                self.activation.budget.spend(bytes.len() / 10).map(|()| Val::Bytes((**bytes).into()))?
            }
            Node::Name(name) => return self.lookup(name),
            _ => Val::Null,
        })
    }

    fn lookup(&self, name: &str) -> Outcome<'a> {
        self.activation.budget.spend(1)?;
        let bound = self.activation.names.iter().chain(&self.locals).rfind(|(own, _)| *own == name);
        let named_type = || library::TYPES.into_iter().find(|own| *own == name).map(Val::Type);
        bound.map(|(_, value)| value.clone()).or_else(named_type).ok_or_else(|| format!("no such attribute(s): {name}"))
    }

    fn member(&self, of: &Val<'a>, name: &'a str) -> Result<Option<Val<'a>>, String> {
        let activation = self.activation;
        activation.budget.spend(1)?;
        match of {
            Val::Variables => {
                activation.budget.spend(self.visible / 64)?;
                let found = activation.variables[..self.visible].iter().enumerate().rfind(|(_, it)| it.0 == name);
                found
                    .map(|(index, (_, program, cell))| {
                        cell.get_or_init(|| activation.run_seeing(program, index)).clone()
                    })
                    .transpose()
            }
            Val::Authorizer(_) if name == "requestResource" => self.lookup(REQUEST_RESOURCE).map(Some),
            Val::Optional(None) => Ok(None),
            Val::Optional(Some(inner)) => inner.get(&Val::Str(Text::Borrowed(name)), activation.budget),
            _ => of.get(&Val::Str(Text::Borrowed(name)), activation.budget),
        }
    }

    fn select(&mut self, operand: &'a Node, name: &'a str) -> Outcome<'a> {
        let of = match self.value(operand) {
            Err(why) => return library::qualified_type(operand, name).map(Val::Type).ok_or(why),
            Ok(of) => of,
        };
        let member = self.member(&of, name)?;
        if let Val::Optional(_) = of {
            Ok(Val::optional(member))
        } else {
            member.ok_or_else(|| format!("no such key: {name}"))
        }
    }

    fn has(&mut self, operand: &'a Node, name: &'a str) -> Outcome<'a> {
        let of = self.value(operand)?;
        Ok(Val::Bool(!matches!(of, Val::Null) && self.member(&of, name)?.is_some()))
    }

    /// A value that will be kept inside another.
    fn contained(&mut self, node: &'a Node) -> Outcome<'a> {
        let value = self.value(node)?;
        value.check_depth(self.activation.budget).map(|()| value)
    }

    /// Nothing if the node is marked optional and has no value.
    fn present(&mut self, node: &'a Node, is_optional: bool) -> Result<Option<Val<'a>>, String> {
        self.activation.budget.spend(1)?;
        Ok(match self.contained(node)? {
            Val::Optional(inner) if is_optional => inner.map(Rc::unwrap_or_clone),
            value => Some(value),
        })
    }

    fn list(&mut self, items: &'a [(Node, bool)]) -> Outcome<'a> {
        let mut made = Vec::new();
        for (item, is_optional) in items {
            made.extend(self.present(item, *is_optional)?);
        }
        Ok(Val::List(made.into()))
    }

    fn map(&mut self, entries: &'a [(Node, Node, bool)]) -> Outcome<'a> {
        let mut made = Vec::new();
        for (key, value, is_optional) in entries {
            made.extend(Some(self.contained(key)?).zip(self.present(value, *is_optional)?));
        }
        operators::map_of(made, self.activation.budget)
    }

    fn truth(&mut self, node: &'a Node) -> Result<bool, String> {
        if let Val::Bool(holds) = self.value(node)? { Ok(holds) } else { Err("no such overload".into()) }
    }

    fn call(&mut self, name: &str, arguments: &'a [Node]) -> Outcome<'a> {
        self.activation.budget.spend(1)?;
        match (name, arguments) {
            (op::LOGICAL_AND | op::LOGICAL_OR, [left, right]) => self.logic(name == op::LOGICAL_OR, left, right),
            (op::CONDITIONAL, [test, then, otherwise]) => {
                let branch = if self.truth(test)? { then } else { otherwise };
                self.value(branch)
            }
            ("or" | "orValue", [first, second]) => self.fall_back(name == "or", first, second),
            _ => self.apply(name, arguments),
        }
    }

    /// Either side can settle the matter, even if the other fails.
    fn logic(&mut self, decisive: bool, left: &'a Node, right: &'a Node) -> Outcome<'a> {
        let first = self.truth(left);
        if first == Ok(decisive) || self.truth(right)? == decisive {
            Ok(Val::Bool(decisive))
        } else {
            first.map(Val::Bool)
        }
    }

    fn fall_back(&mut self, stays_optional: bool, first: &'a Node, second: &'a Node) -> Outcome<'a> {
        match self.value(first)? {
            Val::Optional(None) => self.value(second),
            Val::Optional(Some(inner)) if !stays_optional => Ok(Rc::unwrap_or_clone(inner)),
            value => Ok(value),
        }
    }

    fn apply(&mut self, name: &str, arguments: &'a [Node]) -> Outcome<'a> {
        let mut values = Vec::with_capacity(arguments.len());
        for argument in arguments {
            values.push(self.value(argument)?);
        }
        match (name, &values[..]) {
            (op::OPT_SELECT, [of @ Val::Variables, Val::Str(Text::Borrowed(name))]) => {
                self.member(of, name).map(Val::optional)
            }
            _ => functions::call(name, &values, self.activation),
        }
    }

    fn expand(&mut self, each: &'a Macro) -> Outcome<'a> {
        let (range, outer) = (self.value(&each.range)?, self.locals.len());
        self.locals.extend(each.variables.iter().map(|name| (&**name, Val::Null)));
        let outcome = match (&*each.name, range) {
            ("bind", value) => self.with(each, value),
            ("optMap" | "optFlatMap", Val::Optional(None)) => Ok(Val::Optional(None)),
            ("optMap", Val::Optional(Some(inner))) => {
                self.with(each, (*inner).clone()).map(|it| Val::optional(Some(it)))
            }
            ("optFlatMap", Val::Optional(Some(inner))) => self.with(each, (*inner).clone()),
            (_, range) if range.count().is_none() => Err("no such overload".into()),
            (name @ ("all" | "exists"), range) => self.quantify(each, &range, name == "exists"),
            (_, range) => self.transform(each, &range),
        };
        self.locals.truncate(outer);
        outcome
    }

    fn with(&mut self, each: &'a Macro, value: Val<'a>) -> Outcome<'a> {
        self.assign(0, value);
        self.value(&each.body)
    }

    fn assign(&mut self, from_end: usize, value: Val<'a>) {
        if let Some(local) = self.locals.iter_mut().nth_back(from_end) {
            local.1 = value;
        }
    }

    fn step(&mut self, each: &Macro, range: &Val, key: &Val<'a>, value: &Val<'a>) -> Result<(), String> {
        let has_both = each.variables.len() == 2;
        self.assign(0, if has_both || range.is_list() { value.clone() } else { key.clone() });
        if has_both {
            self.assign(1, key.clone());
        }
        self.activation.budget.spend(1)
    }

    fn quantify(&mut self, each: &'a Macro, range: &Val<'a>, decisive: bool) -> Outcome<'a> {
        let mut failure = None;
        for (key, value) in range.pairs() {
            self.step(each, range, &key, &value)?;
            match self.truth(&each.body) {
                Ok(holds) if holds == decisive => return Ok(Val::Bool(decisive)),
                outcome => failure = failure.or(outcome.err()),
            }
        }
        failure.map_or(Ok(Val::Bool(!decisive)), Err)
    }

    fn transform(&mut self, each: &'a Macro, range: &Val<'a>) -> Outcome<'a> {
        let mut made = Vec::new();
        for (key, value) in range.pairs() {
            self.step(each, range, &key, &value)?;
            if each.filter.as_ref().map_or(Ok(true), |filter| self.truth(filter))? {
                made.push((if &*each.name == "sortBy" { value } else { key }, self.contained(&each.body)?));
            }
        }
        gather(&each.name, made, self.activation.budget)
    }
}

fn gather<'a>(name: &str, made: Vec<(Val<'a>, Val<'a>)>, budget: &Budget) -> Outcome<'a> {
    match name {
        "transformList" => Ok(made.into_iter().map(|(_, result)| result).collect()),
        "transformMap" => Ok(Val::Map(made.into())),
        "transformMapEntry" => {
            budget.spend(made.iter().map(|(_, entries)| entries.weight()).sum())?;
            operators::map_of(made.iter().flat_map(|(_, entries)| entries.pairs()).collect(), budget)
        }
        "sortBy" => functions::lists::sorted(made, budget),
        _ => Ok(Val::Bool(made.iter().filter(|(_, result)| matches!(result, Val::Bool(true))).count() == 1)),
    }
}
