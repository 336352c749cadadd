//! Regular expressions in Go's dialect. The work of compiling one is known, and paid for, before it is done.

mod dialect;
mod weight;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::{Regex, RegexBuilder};

const MAX_LENGTH: usize = 32 << 10;
const MAX_STEPS: usize = 8_000_000;
/// Mostly the search for literals to speed matching up.
const BASE_STEPS: usize = 12_000;
const STEPS_PER_BYTE: usize = 16;
const MAX_COMPILED_BYTES: usize = 2 << 20;
const MAX_SEARCH_BYTES: usize = 256 << 10;
/// Schemas repeat a few patterns many times, so they share what is compiled.
const MAX_KEPT: usize = 256;

static KEPT: LazyLock<Mutex<HashMap<Box<str>, Arc<Pattern>>>> = LazyLock::new(Mutex::default);

pub struct Pattern {
    pub regex: Regex,
    /// At worst, a search looks at this many places in the pattern for each byte of text.
    pub positions: usize,
}

/// `pay` gets the steps of each stage before it starts. A pattern that is still kept takes none.
pub fn compile(source: &str, pay: impl Fn(usize) -> Result<(), String>) -> Result<Arc<Pattern>, String> {
    if source.len() > MAX_LENGTH {
        return Err(format!("the pattern is longer than {MAX_LENGTH} bytes"));
    } else if let Some(kept) = KEPT.lock().get(source) {
        return Ok(kept.clone());
    }
    pay(BASE_STEPS + STEPS_PER_BYTE * source.len())?;
    let translated = dialect::translate(source);
    let weight = weight::of(&translated)?;
    if weight.steps > MAX_STEPS {
        return Err(format!("the pattern is over the size limit of {MAX_STEPS} steps; use smaller counts and classes"));
    }
    pay(weight.steps)?;
    let mut builder = RegexBuilder::new(&translated);
    let built = builder.size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_SEARCH_BYTES).octal(true).build();
    let regex = built.map_err(|error| error.to_string().lines().last().unwrap_or_default().to_owned())?;
    let (pattern, mut kept) = (Arc::new(Pattern { regex, positions: weight.positions }), KEPT.lock());
    if kept.len() == MAX_KEPT {
        // Half of them, at random.
        kept.extract_if(|_, _| true).take(MAX_KEPT / 2).for_each(drop);
    }
    kept.insert(source.into(), pattern.clone());
    Ok(pattern)
}
