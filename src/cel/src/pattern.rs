//! Regular expressions in Go's dialect. Matching takes linear time.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::{Regex, RegexBuilder};

const MAX_LENGTH: usize = 32 << 10;
const MAX_COMPILED_BYTES: usize = 2 << 20;
const MAX_SEARCH_BYTES: usize = 256 << 10;
/// Schemas repeat a few patterns many times, so they share what is compiled.
const MAX_KEPT: usize = 256;

static KEPT: LazyLock<Mutex<HashMap<Box<str>, Arc<Regex>>>> = LazyLock::new(Mutex::default);

pub fn kept(pattern: &str) -> Option<Arc<Regex>> {
    KEPT.lock().get(pattern).cloned()
}

/// Compiles without keeping the result.
pub fn build(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > MAX_LENGTH {
        return Err(format!("the pattern is longer than {MAX_LENGTH} bytes"));
    }
    let mut builder = RegexBuilder::new(&translate(pattern));
    let built = builder.size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_SEARCH_BYTES).octal(true).build();
    built.map_err(|error| error.to_string().lines().last().unwrap_or_default().to_owned())
}

pub fn compile(pattern: &str) -> Result<Arc<Regex>, String> {
    if let Some(regex) = kept(pattern) {
        return Ok(regex);
    }
    let (regex, mut kept) = (Arc::new(build(pattern)?), KEPT.lock());
    if kept.len() == MAX_KEPT {
        // Half of them, at random.
        kept.extract_if(|_, _| true).take(MAX_KEPT / 2).for_each(drop);
    }
    kept.insert(pattern.into(), regex.clone());
    Ok(regex)
}

/// In Go the short classes are ASCII, classes neither nest nor have operators, and a stray brace is a literal.
fn translate(pattern: &str) -> String {
    let (mut out, mut rest, mut class_start) = (String::new(), pattern, None);
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match (next, class_start) {
            ('\\', _) => rest = escape(rest, &mut out),
            ('[', None) => {
                out += if rest.starts_with('^') { "[^" } else { "[" };
                (rest, class_start) = (rest.strip_prefix('^').unwrap_or(rest), Some(out.len()));
            }
            ('[', Some(_)) if rest.starts_with(':') && rest.contains(":]") => {
                let (name, after) = rest.split_once(":]").unwrap_or_default();
                out.extend(["[", name, ":]"]);
                rest = after;
            }
            (']' | '-', Some(start)) if start == out.len() => out.extend(['\\', next]),
            (']', Some(_)) => {
                out.push(']');
                class_start = None;
            }
            ('-', Some(_)) if out.ends_with('-') && !out.ends_with("\\-") => out += "\\-",
            ('[' | '&' | '~', Some(_)) => out.extend(['\\', next]),
            ('{', None) if !is_repetition(rest) => out += "\\{",
            _ => out.push(next),
        }
    }
    out
}

fn is_repetition(after_brace: &str) -> bool {
    after_brace.starts_with(|first: char| first.is_ascii_digit())
        && after_brace.trim_start_matches(|next: char| next.is_ascii_digit() || next == ',').starts_with('}')
}

/// Writes what follows a backslash, and returns the rest.
fn escape<'a>(text: &'a str, out: &mut String) -> &'a str {
    let Some(next) = text.chars().next() else {
        out.push('\\');
        return text;
    };
    let rest = &text[next.len_utf8()..];
    match next {
        'd' => *out += "[0-9]",
        'D' => *out += "[^0-9]",
        'w' => *out += "[0-9A-Za-z_]",
        'W' => *out += "[^0-9A-Za-z_]",
        's' => *out += r"[\t\n\f\r ]",
        'S' => *out += r"[^\t\n\f\r ]",
        'b' => *out += r"(?-u:\b)",
        '<' | '>' => out.push(next),
        'Q' => {
            let (literal, after) = rest.split_once("\\E").unwrap_or((rest, ""));
            *out += &regex::escape(literal);
            return after;
        }
        'p' | 'P' | 'x' if rest.starts_with('{') => {
            let (name, after) = text.split_once('}').unwrap_or((text, ""));
            out.extend(["\\", name, "}"]);
            return after;
        }
        _ => out.extend(['\\', next]),
    }
    rest
}
