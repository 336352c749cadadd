//! Reports the CEL expressions in stored objects that do not compile.

use coracle_cel::Checked;
pub use coracle_cel::{Scope, Sort};

use crate::Field;

/// Reports an expression that does not compile, or whose result is none of `results`. With no `results`, any will do.
pub fn compile<'a>(expression: &Field, scope: &Scope<'a>, results: &[Sort<'a>]) -> Option<Checked<'a>> {
    let problem = match coracle_cel::check(expression.text(), scope, expression.effort) {
        Ok(it) if results.is_empty() || results.iter().any(|wanted| it.sort.is_like(wanted)) => return Some(it),
        Ok(it) => {
            let wanted: Vec<_> = results.iter().map(Sort::to_string).collect();
            format!("must evaluate to {} but got {}", wanted.join(" or "), it.sort)
        }
        Err(problem) => format!("compilation failed: {problem}"),
    };
    // What is stored must stay editable, even if the release that stored it checked types less closely.
    let is_grandfathered = expression.old == Some(expression.value)
        && !["undeclared reference", "undefined field"].iter().any(|fault| problem.contains(fault));
    if !is_grandfathered && !expression.effort.is_exhausted() {
        expression.invalid(problem);
    }
    None
}
