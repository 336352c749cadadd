//! The Common Expression Language as Kubernetes has it. The `cel` crate parses; checking and evaluation are ours,
//! because they must know schemas and stop at a cost.

mod budget;
mod check;
mod declared;
mod effort;
mod evaluate;
pub mod formats;
mod functions;
mod library;
mod operators;
mod pattern;
#[cfg(test)]
mod tests;
mod tree;
mod value;

pub use budget::Budget;
use cel::parser::PrattParser;
pub use check::{Checked, Scope, Sort, check};
pub use declared::{Declaration, Declared, unescape};
pub use effort::Effort;
pub use evaluate::Activation;
pub use functions::authorizer::Question;
pub use functions::semver::Version;
pub use value::Val;

const MAX_LENGTH: usize = 100_000;
/// The parser recurses along chains of operators, so it gets a stack in proportion to its input.
const STACK_PER_BYTE: usize = 4 << 10;
const BASE_STACK: usize = 8 << 20;

fn parse(source: &str) -> Result<tree::Node, String> {
    if source.len() > MAX_LENGTH {
        return Err(format!("the expression is longer than {MAX_LENGTH} bytes"));
    }
    let parse = || {
        let parser = PrattParser::new().enable_optional_syntax(true).enable_ident_escape_syntax(true);
        // Each error quotes its line, so only the first is shown.
        let first = |errors: cel::ParseErrors| errors.errors.first().map(ToString::to_string).unwrap_or_default();
        tree::lower(&parser.parse(source).map_err(first)?, 0)
    };
    std::thread::scope(|threads| {
        let thread = std::thread::Builder::new().stack_size(BASE_STACK + source.len() * STACK_PER_BYTE);
        let running = thread.spawn_scoped(threads, parse).map_err(|error| error.to_string())?;
        running.join().unwrap_or_else(|_| Err("the parser failed".into()))
    })
}

/// An expression that is ready to run. One that does not parse fails when it is run.
pub struct Program {
    pub source: Box<str>,
    tree: Result<tree::Node, String>,
}

impl Program {
    pub fn new(source: &str) -> Self {
        Self { source: source.into(), tree: parse(source) }
    }

    pub fn mentions(&self, variable: &str) -> bool {
        self.tree.as_ref().is_ok_and(|tree| tree.mentions(variable))
    }
}
