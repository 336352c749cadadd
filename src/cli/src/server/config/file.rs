//! `config.yaml` and its drop-ins. Values keep their spelling, so that `644` and `0644` are the same mode.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use coracle_host::files::{self, At};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

const MAX_BYTES: u64 = 1 << 20;
/// In one file, counting those that aliases repeat.
const MAX_VALUES: usize = 10_000;

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    /// The key ended in `+`.
    pub appends: bool,
    pub values: Vec<String>,
    /// The file and the line.
    pub origin: String,
}

/// With no byte order mark, and from UTF-16 if that is what the mark says.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).at(path)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{} is larger than 1 MiB; is it the right file?", path.display());
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(rest.as_chunks().0.iter().map(|pair| unit(*pair)))).ok()
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.with_context(|| format!("{} is not Unicode text; save it as UTF-8", path.display()))
}

/// Those with one of `extensions`, in the order of their names.
pub fn drop_ins(folder: &Path, extensions: &[&str]) -> anyhow::Result<Vec<PathBuf>> {
    let mut all = files::list(folder)?;
    all.retain(|path| {
        let name = files::name_of(path).to_lowercase();
        !name.starts_with('.') && extensions.iter().any(|extension| name.ends_with(extension))
    });
    all.sort();
    Ok(all)
}

/// The entries of `main` and then of its drop-ins. Only a file that was `named` must exist.
pub fn read(main: &Path, is_named: bool) -> anyhow::Result<Vec<Entry>> {
    let mut paths = drop_ins(&main.with_added_extension("d"), &[".yaml", ".yml"])?;
    if main.try_exists().at(main)? {
        paths.insert(0, main.to_owned());
    }
    ensure!(!is_named || !paths.is_empty(), "the configuration file {} is missing; check --config", main.display());
    let each = paths.iter().map(|path| parse(&read_text(path)?, &path.display().to_string()));
    Ok(each.collect::<anyhow::Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Where the parser stands.
#[derive(PartialEq)]
enum Expecting {
    Top,
    Key,
    Value,
    /// With the list's anchor.
    List(usize),
}

fn parse(text: &str, file: &str) -> anyhow::Result<Vec<Entry>> {
    let (mut entries, mut anchors) = (Vec::<Entry>::new(), HashMap::<usize, Vec<String>>::new());
    let (mut place, mut count) = (Expecting::Top, 0);
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|why| anyhow::anyhow!("{file}:{}: {}", why.marker().line(), why.info()))?;
        let origin = format!("{file}:{}", span.start.line());
        let values = match (event, &place) {
            (Event::Scalar { value, .. }, Expecting::Key) => {
                let (key, appends) = (value.trim_end_matches('+').to_owned(), value.ends_with('+'));
                entries.push(Entry { key, appends, values: Vec::new(), origin });
                place = Expecting::Value;
                continue;
            }
            (Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. }, _)
                if ["", "~", "null"].contains(&&*value) =>
            {
                Vec::new()
            }
            (Event::Scalar { value, anchor_id, .. }, Expecting::Value | Expecting::List(_)) => {
                anchors.insert(anchor_id, vec![value.to_string()]);
                vec![value.into_owned()]
            }
            (Event::Alias { anchor_id, .. }, Expecting::Value | Expecting::List(_)) => {
                anchors.get(&anchor_id).cloned().unwrap_or_default()
            }
            (
                event @ (Event::Scalar { .. }
                | Event::Alias { .. }
                | Event::SequenceStart { .. }
                | Event::MappingStart { .. }),
                _,
            ) => {
                place = match (event, place) {
                    (Event::MappingStart { .. }, Expecting::Top) => Expecting::Key,
                    (Event::SequenceStart { anchor_id, .. }, Expecting::Value) => Expecting::List(anchor_id),
                    (_, Expecting::Top | Expecting::Key) => bail!("{origin}: write each setting as `name: value`"),
                    _ => bail!("{origin}: a value is a text, or a list of texts; put one that has `: ` in quotes"),
                };
                continue;
            }
            (Event::SequenceEnd { .. }, Expecting::List(anchor)) => {
                anchors.insert(*anchor, entries.last().map(|entry| entry.values.clone()).unwrap_or_default());
                place = Expecting::Key;
                continue;
            }
            (Event::MappingEnd { .. }, _) => {
                place = Expecting::Top;
                continue;
            }
            _ => continue,
        };
        count += values.len();
        ensure!(count <= MAX_VALUES, "{origin}: a file may have at most {MAX_VALUES} values");
        if let Some(entry) = entries.last_mut() {
            entry.values.extend(values);
        }
        if place == Expecting::Value {
            place = Expecting::Key;
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(text: &str) -> String {
        let show = |it: &Entry| {
            format!("{} {}{}={}", it.origin, it.key, if it.appends { "+" } else { "" }, it.values.join("|"))
        };
        parse(text, "f").map_or_else(|error| error.to_string(), |all| Vec::from_iter(all.iter().map(show)).join("; "))
    }

    #[test]
    fn values_keep_their_spelling() {
        for (text, expected) in [
            ("", ""),
            ("---\n# nothing\n", ""),
            ("a: 0644\r\nb:\r\n- 1.10\r\n- 'no'\r\n", "f:1 a=0644; f:2 b=1.10|no"),
            ("a:\nb+: [x]\nc: 'null'", "f:1 a=; f:2 b+=x; f:3 c=null"),
            ("a: &one [x, y]\nb: [*one, z]\nc: *one", "f:1 a=x|y; f:2 b=x|y|z; f:3 c=x|y"),
            ("{\"a\": true}\n---\nb: 1", "f:1 a=true; f:3 b=1"),
        ] {
            assert_eq!(summary(text), expected);
        }
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, expected) in [
            ("a: 1\nb:\n- k: v", "f:3: a value is a text"),
            ("a: 1\nb: [[x]]", "f:2: a value is a text"),
            ("--debug", "f:1: write each setting"),
            ("a: 1\nb: [x\n", "f:"),
        ] {
            assert!(summary(text).starts_with(expected), "{}", summary(text));
        }
    }
}

#[test]
fn fuzz_configuration_errors_name_their_line() {
    let example = "token: 'a b'\ntls-san+: &names\n  - a\n  - \"b\"\nnode-label: *names\ndebug: ~\n";
    coracle_fuzz::texts(3000, &[example, "{a: [1, 2], b: c}", "a: |\n  b\n# c\n"], |text| {
        parse(text, "file").inspect_err(|error| assert!(error.to_string().starts_with("file:"), "{error}")).is_ok()
    });
}
