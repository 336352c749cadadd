//! Feeds a parser mutations of good inputs. A target fails by panicking, and returns whether it accepted the input.
//!
//! A run is a fixed number of cases from a fixed seed. `FUZZ_SECONDS` and `FUZZ_SEED` make it a long one.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rand::prelude::*;
use serde_json::{Value, json};

const MAX_BYTES: usize = 64 << 10;
/// Accepted inputs are mutated further, which reaches deeper than the examples do.
const MAX_CORPUS: usize = 256;
const EDGES: &[&[u8]] = &[
    b"\0",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"\x80",
    b"9223372036854775807",
    b"-9223372036854775808",
    b"99999999999999999999999999999999999999999",
    b"e2147483647",
    b"e-999",
    "é".as_bytes(),
    "\u{1F6F6}".as_bytes(),
    b"\\",
    b"\n",
    b"..",
];

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn run<T: Clone + Debug>(
    quick_cases: usize,
    mut corpus: Vec<T>,
    mutate: impl Fn(&mut StdRng, &mut T, &T),
    mut target: impl FnMut(&T) -> bool,
) {
    let (seed, began, examples) = (setting("FUZZ_SEED").unwrap_or(1), Instant::now(), corpus.len());
    let (mut random, limit) = (StdRng::seed_from_u64(seed), setting("FUZZ_SECONDS").map(Duration::from_secs));
    corpus.iter().for_each(|example| assert!(target(example), "an example is refused: {example:?}"));
    let (mut cases, mut accepted) = (0, 0);
    while limit.map_or(cases < quick_cases, |limit| began.elapsed() < limit) {
        let mut pick = || {
            let among = if random.random() { examples } else { corpus.len() };
            random.random_range(..among)
        };
        let (mut input, other) = (corpus[pick()].clone(), &corpus[pick()]);
        (0..random.random_range(1..4)).for_each(|_| mutate(&mut random, &mut input, other));
        let outcome = catch_unwind(AssertUnwindSafe(|| target(&input)));
        if outcome.unwrap_or_else(|_| panic!("case {cases} of seed {seed} fails: {input:?}")) {
            accepted += 1;
            corpus.push(input);
            (corpus.len() > MAX_CORPUS).then(|| corpus.swap_remove(random.random_range(examples..MAX_CORPUS)));
        }
        cases += 1;
    }
    println!("{}: {cases} cases, {accepted} accepted", std::thread::current().name().unwrap_or_default());
}

fn mutate_bytes(random: &mut StdRng, bytes: &mut Vec<u8>, other: &[u8]) {
    let mut span = |length: usize| {
        let start = random.random_range(..=length);
        let longest = 1 << random.random_range(0..7);
        start..length.min(start + random.random_range(..=longest as usize))
    };
    let (here, there) = (span(bytes.len()), span(other.len()));
    let edge = EDGES[random.random_range(..EDGES.len())];
    match random.random_range(0..8) {
        0 | 1 => bytes.iter_mut().skip(here.start).take(1).for_each(|byte| *byte ^= 1 << random.random_range(0..8)),
        2 => bytes[here.start..].iter_mut().zip(edge).for_each(|(byte, new)| *byte = *new),
        3 => drop(bytes.drain(here)),
        4 => drop(bytes.splice(here, edge.iter().copied())),
        5 => drop(bytes.splice(here, other[there].iter().copied())),
        6 => drop(bytes.splice(here.clone(), bytes[here].repeat(random.random_range(2..300)))),
        _ => bytes.truncate(here.start),
    }
    bytes.truncate(MAX_BYTES);
}

pub fn bytes(quick_cases: usize, examples: Vec<Vec<u8>>, mut target: impl FnMut(&[u8]) -> bool) {
    run(quick_cases, examples, |random, input, other| mutate_bytes(random, input, other), |input| target(input));
}

fn mutate_text(random: &mut StdRng, text: &mut String, other: &str) {
    let mut bytes = std::mem::take(text).into_bytes();
    mutate_bytes(random, &mut bytes, other.as_bytes());
    *text = String::from_utf8_lossy(&bytes).into();
}

pub fn texts(quick_cases: usize, examples: &[&str], mut target: impl FnMut(&str) -> bool) {
    let examples = examples.iter().map(ToString::to_string).collect();
    run(quick_cases, examples, |random, input, other| mutate_text(random, input, other), |input| target(input));
}

fn some_part<'a>(random: &mut StdRng, value: &'a mut Value) -> &'a mut Value {
    let count = value.as_array().map(Vec::len).or(value.as_object().map(|it| it.len())).unwrap_or(0);
    if count == 0 || random.random_ratio(1, 5) {
        return value;
    }
    let index = random.random_range(..count);
    let part = match value.as_object().and_then(|it| it.keys().nth(index)).cloned() {
        Some(key) => &mut value[key],
        None => &mut value[index],
    };
    some_part(random, part)
}

/// Keeps the input JSON, so that it gets past the syntax.
pub fn values(quick_cases: usize, examples: Vec<Value>, target: impl FnMut(&Value) -> bool) {
    let edges = json!([null, true, -1, 0.5, i64::MAX, u64::MAX, "", [], {}, [null], [[]], [{}]]);
    let mutate = |random: &mut StdRng, input: &mut Value, other: &Value| {
        let borrowed = some_part(random, &mut other.clone()).take();
        match (random.random_range(0..4), some_part(random, input), borrowed) {
            (0 | 1, Value::String(text), other) => mutate_text(random, text, other.as_str().unwrap_or_default()),
            (0 | 1, Value::Object(own), Value::Object(more)) => own.extend(more),
            (0, Value::Array(own), more) => own.push(more),
            (1, Value::Array(own), _) => own.extend(own.first().cloned()),
            (2, part, other) => *part = other,
            (_, part, _) => *part = edges[random.random_range(..12_usize)].clone(),
        }
    };
    run(quick_cases, examples, mutate, target);
}
