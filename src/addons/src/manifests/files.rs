//! Finds the manifests in the folder, and reads their objects.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use coracle_api::codec::Encoding;
use coracle_api::json::Json;
use coracle_host::files;
use coracle_host::folder_watch::FolderWatch;
use serde_json::Value;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_DEPTH: usize = 16;

/// Sorted by path. Each folder is added to `watch` before it is read. Links to folders count only at the top.
pub fn find(folder: &Path, depth: usize, watch: &FolderWatch) -> std::io::Result<Vec<PathBuf>> {
    watch.add(folder)?;
    let (mut entries, mut found) = (files::list(folder)?, Vec::new());
    entries.retain(|path| !files::name_of(path).starts_with('.'));
    entries.sort();
    for path in entries {
        let is_manifest =
            path.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|own| end.eq_ignore_ascii_case(own)));
        if path.is_dir() && depth < MAX_DEPTH && (depth == 0 || !path.is_symlink()) {
            found.extend(find(&path, depth + 1, watch)?);
        } else if is_manifest && path.is_file() {
            found.push(path);
        }
    }
    Ok(found)
}

pub fn read(path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it is larger than {MAX_FILE_BYTES} bytes; split it");
    Ok(text)
}

/// Each object with the line where its document begins.
pub fn objects(text: &str) -> anyhow::Result<Vec<(usize, Value)>> {
    let mut documents = vec![(1, String::new())];
    for (index, line) in text.trim_start_matches('\u{feff}').split_inclusive('\n').enumerate() {
        if line.strip_prefix("---").is_some_and(|rest| rest.starts_with(char::is_whitespace) || rest.is_empty()) {
            documents.push((index + 1, String::new()));
        }
        documents.last_mut().into_iter().for_each(|(_, document)| *document += line);
    }
    let has_content = |document: &str| {
        document
            .lines()
            .map(|line| line.trim_start_matches("---").trim())
            .any(|line| !line.is_empty() && !line.starts_with('#'))
    };
    let mut found = Vec::new();
    for (line, document) in documents.into_iter().filter(|(_, document)| has_content(document)) {
        let decode = |text: &str| Encoding::Yaml.decode(text.as_bytes(), None);
        // Read again behind blank lines, the error names a line of the file.
        let mut object =
            decode(&document).or_else(|_| decode(&("\n".repeat(line - 1) + &document))).map_err(|why| anyhow!(why))?;
        match object.get("items") {
            Some(_) if object["kind"].text().ends_with("List") => {
                found.extend(object.items_mut("items").iter_mut().map(|item| (line, item.take())))
            }
            _ => found.extend((!object.is_null()).then_some((line, object))),
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_and_lists_are_split_and_errors_name_their_line() {
        let text = "# about\r\n---\r\nkind: A\r\n---\n--- # two\nkind: List\nitems: [{kind: B}, {kind: C}]\n";
        let found = objects(text).unwrap();
        assert_eq!(
            Vec::from_iter(found.iter().map(|(line, it)| (*line, it["kind"].text()))),
            [(2, "A"), (5, "B"), (5, "C")]
        );
        let error = objects("kind: A\n---\nkind: B\ndata: a: b\n").unwrap_err().to_string();
        assert!(error.contains("line 4"), "{error}");
    }
}
