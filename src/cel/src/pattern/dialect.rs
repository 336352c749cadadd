//! Spells Go's regular expressions as the `regex` crate wants them.

/// In Go the short classes are ASCII, classes neither nest nor have operators, and a stray brace is a literal.
pub fn translate(pattern: &str) -> String {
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
