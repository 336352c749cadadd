//! Compiles the CEL expressions in stored objects. Nothing here evaluates one.

mod check;
mod library;

use ::cel::parser::PrattParser;
pub use check::Sort;

use crate::Field;

const MAX_LENGTH: usize = 100_000;
/// The parser recurses along chains of operators, so it gets a stack in proportion to its input.
const STACK_PER_BYTE: usize = 4 << 10;
const BASE_STACK: usize = 8 << 20;

/// The variables that an expression may use.
pub type Scope<'a> = Vec<(&'a str, Sort<'a>)>;

fn sort_of<'a>(source: &str, scope: &Scope<'a>) -> Result<Sort<'a>, String> {
    if source.len() > MAX_LENGTH {
        return Err(format!("the expression is longer than {MAX_LENGTH} bytes"));
    }
    let parse_and_check = || {
        let parser = PrattParser::new().enable_optional_syntax(true).enable_ident_escape_syntax(true);
        check::sort_of(&parser.parse(source).map_err(|errors| errors.to_string())?, scope)
    };
    std::thread::scope(|threads| {
        let thread = std::thread::Builder::new().stack_size(BASE_STACK + source.len() * STACK_PER_BYTE);
        let running = thread.spawn_scoped(threads, parse_and_check).map_err(|error| error.to_string())?;
        running.join().unwrap_or_else(|_| Err("the parser failed".into()))
    })
}

/// Reports an expression that does not compile, or whose result is none of `results`. With no `results`, any will do.
pub fn compile<'a>(expression: &Field, scope: &Scope<'a>, results: &[Sort]) -> Sort<'a> {
    match sort_of(expression.text(), scope) {
        Ok(sort) if results.is_empty() || sort == Sort::Unknown || results.contains(&sort) => return sort,
        Ok(sort) => {
            let wanted: Vec<_> = results.iter().map(Sort::name).collect();
            expression.invalid(format_args!("must evaluate to {} but got {}", wanted.join(" or "), sort.name()));
        }
        Err(problem) => expression.invalid(format_args!("compilation failed: {problem}")),
    }
    Sort::Dyn
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compiled(source: &str) -> Result<Sort<'static>, String> {
        sort_of(source, &vec![("object", Sort::Dyn), ("request", Sort::Record(&[("name", Sort::String)]))])
    }

    #[test]
    fn macros_optionals_and_libraries_compile() {
        for source in [
            "object.spec.containers.all(c, has(c.image) && c.image.startsWith(request.name))",
            "object.?spec.?replicas.orValue(1) <= 5",
            "object.labels.exists(k, v, k == v)",
            "sets.contains([1], object.list.map(n, n + 1)) && quantity('1Gi').isLessThan(quantity('2Gi'))",
            "type(object.x) == string ? true : object.?a.optMap(a, a.b).hasValue()",
        ] {
            assert_eq!(compiled(source), Ok(Sort::Bool), "{source}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (source, problem) in [
            ("objet.spec", "'objet'"),
            ("request.nme == ''", "'nme'"),
            ("object.name.beginsWith('a')", "'beginsWith'"),
            ("request.name == 1", "overload"),
            ("[1].all(n, n > 0) && n > 0", "'n'"),
            ("1 +", "ERROR"),
        ] {
            assert!(compiled(source).is_err_and(|error| error.contains(problem)), "{source}: {:?}", compiled(source));
        }
    }

    #[test]
    fn long_chains_are_refused_without_overflowing_the_stack() {
        for link in ["1?1:", "1+", "(", "[", "-!", "a."] {
            assert!(compiled(&(link.repeat(MAX_LENGTH / link.len() - 1) + "a")).is_err(), "{link}");
        }
    }
}
