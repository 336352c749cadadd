//! Reports the CEL expressions in stored objects that do not compile.

pub use coracle_cel::Sort;

use crate::Field;

/// The variables that an expression may use.
pub type Scope<'a> = Vec<(&'a str, Sort<'a>)>;

/// Reports an expression that does not compile, or whose result is none of `results`. With no `results`, any will do.
pub fn compile<'a>(expression: &Field, scope: &Scope<'a>, results: &[Sort]) -> Sort<'a> {
    match coracle_cel::sort_of(expression.text(), scope) {
        Ok(sort) if results.is_empty() || sort == Sort::Unknown || results.contains(&sort) => return sort,
        Ok(sort) => {
            let wanted: Vec<_> = results.iter().map(Sort::name).collect();
            expression.invalid(format_args!("must evaluate to {} but got {}", wanted.join(" or "), sort.name()));
        }
        Err(problem) => expression.invalid(format_args!("compilation failed: {problem}")),
    }
    Sort::Dyn
}
