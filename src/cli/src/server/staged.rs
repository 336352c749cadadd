//! Replaces parts of the server's folder all together. A power cut leaves the old ones, or work for the next start.

use std::fs;
use std::path::{Path, PathBuf};

use coracle_api::time;
use coracle_host::files::{self, At};

const DRAFT: &str = "staged.partial";
const READY: &str = "staged";

/// Has `fill` write the new parts into an empty folder, in place of any that were waiting.
pub fn prepare<T>(server: &Path, fill: impl FnOnce(&Path) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let (draft, ready) = (server.join(DRAFT), server.join(READY));
    files::remove_tree(&draft)?;
    files::create_folder(&draft, 0o700)?;
    let outcome = fill(&draft).inspect_err(|_| _ = files::remove_tree(&draft))?;
    files::sync(&draft)?;
    files::remove_tree(&ready)?;
    fs::rename(&draft, &ready).at(&ready)?;
    files::sync(server)?;
    Ok(outcome)
}

/// Puts the waiting parts in place, if there are any. Returns the folder that keeps the old ones.
pub fn install(server: &Path) -> anyhow::Result<Option<PathBuf>> {
    let ready = server.join(READY);
    if !ready.exists() {
        return Ok(None);
    }
    let kept = server.join(format!("replaced-{}", time::now().as_millisecond()));
    files::create_folder(&kept, 0o700)?;
    for part in files::list(&ready)? {
        let (name, place) = (files::name_of(&part), server.join(files::name_of(&part)));
        files::optional(fs::rename(&place, kept.join(name))).at(&place)?;
        files::sync(&kept)?;
        fs::rename(&part, &place).at(&place)?;
    }
    files::sync(server)?;
    fs::remove_dir(&ready).at(&ready)?;
    Ok(fs::remove_dir(&kept).is_err().then_some(kept))
}
