use serde_json::json;

use super::*;

fn compiled(source: &str) -> Result<Sort<'static>, String> {
    let variables = vec![("object", Sort::Dyn), ("request", Sort::record([("name", Sort::String)]))];
    check(source, &Scope { variables, root: None }, &Effort::default()).map(|checked| checked.sort)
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
        ("1 + 1.0 > 0", "(int, double)"),
        ("request.name.startsWith(1)", "(string, int)"),
        ("startsWith(request.name, 'a')", "overload"),
        ("request.name != null", "overload"),
        ("request.?name == 'a'", "optional_type(string)"),
        ("request.name.all(letter, true)", "range"),
        ("[1].all(n, n)", "'bool'"),
        ("[1, 'a'].size() > 0", "expected type 'int'"),
        ("request.name.matches('(')", "unclosed group"),
        ("duration('soon') > duration('1s')", "invalid duration"),
        ("'%d'.format([request.name]) == ''", "%d cannot"),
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

fn holds(source: &str) -> Result<bool, String> {
    let object = json!({"list": [3, 1, 2], "labels": {"a": "x", "b": "y"}, "name": "wéb-1"});
    let (program, budget) = (Program::new(source), Budget::default());
    Activation::new(&budget, vec![("object", Val::of(&object, None))]).test(&program)
}

#[test]
fn true_statements_compile_and_hold() {
    for source in include_str!("true.cel").lines() {
        assert_eq!((compiled(source).err(), holds(source)), (None, Ok(true)), "{source}");
    }
}

#[test]
fn faults_and_excesses_are_errors() {
    let doubled = (0..40).fold("['aaaaaaaaaa']".to_owned(), |list, _| list + ".map(s, s + s)");
    for (source, problem) in [
        ("object.missing == 1", "no such key: missing"),
        ("object.list[3] == 1", "out of bounds"),
        ("1 / 0 == 1", "division by zero"),
        ("9223372036854775807 + 1 > 0", "overflow"),
        ("object.name.substring(9) == ''", "out of range"),
        ("object.name.matches('(a{1000}){1000}')", "size limit"),
        ("lists.range(9999999999).size() > 0", "cost limit"),
        ("lists.range(2000).all(a, lists.range(2000).all(b, true))", "cost limit"),
        (&format!("{doubled}.size() > 0"), "cost limit"),
    ] {
        assert!(holds(source).is_err_and(|error| error.contains(problem)), "{source}: {:?}", holds(source));
    }
}

#[test]
fn the_deepest_expression_fits_a_default_stack() {
    assert_eq!(holds(&format!("{}1 == 248", "1 + ".repeat(247))), Ok(true));
    assert_eq!(holds(&format!("[1]{} == [1]", ".map(n, n)".repeat(245))), Ok(true));
}

#[test]
fn patterns_mean_what_they_do_in_go() {
    for (source, accepted, refused) in [
        (r"^\d+$", "12", "١"),
        (r"^[\w-.]+$", "a-.", "é"),
        ("^[[&&]a{$", "&a{", "a"),
        (r"^\Q.*\E$", ".*", "ab"),
        (r"^[+--]\pL$", ",é", "aa"),
    ] {
        let regex = &pattern::compile(source, |_| Ok(())).unwrap().regex;
        assert!(regex.is_match(accepted) && !regex.is_match(refused), "{source}");
    }
}

#[test]
fn a_heavy_pattern_is_refused_before_it_is_compiled() {
    for source in
        ["((a{100}){100}){100}".into(), r"\pL{1000}".into(), format!("(?i){}", r"[\x00-\x{10FFFF}]".repeat(99))]
    {
        let paid = std::cell::Cell::new(0);
        let refusal = pattern::compile(&source, |_| Ok::<_, String>(paid.get()).map(|count| paid.set(count + 1))).err();
        assert!(refusal.is_some_and(|why| why.contains("size limit")) && paid.get() == 1, "{source}");
    }
}

#[test]
fn a_type_cannot_be_doubled_without_end() {
    let doubled = format!("[1]{}", ".map(a, {a: a})".repeat(200));
    assert_eq!(compiled(&format!("{doubled} == {doubled}")), Ok(Sort::Bool));
}
