//! The images in `images/`, whose only content is this binary. Any node can make them with no registry.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::io::{BufWriter, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use coracle_host::files::At;
use serde_json::{Value, json};

use crate::digest::Hashing;
use crate::store::Source;
use crate::{ImageName, Store, manifest};

/// `.localhost` is reserved, so this never hides a real registry.
pub const REGISTRY: &str = "coracle.localhost";
const IMAGES: [(&str, &str); 1] = [("demo", include_str!("../../../images/demo.json"))];

pub fn build(store: &Store, name: &ImageName) -> anyhow::Result<()> {
    let known = IMAGES.iter().find(|(repository, _)| *repository == name.0.repository());
    let (_, run) = known.with_context(|| {
        format!("the built-in images are: {}", IMAGES.map(|(name, _)| format!("{REGISTRY}/{name}")).join(", "))
    })?;
    let mut run: Value = serde_json::from_str(run)?;

    let staging = store.stage()?;
    let mut layer = tempfile::tempfile_in(staging.folder.path())?;
    let mut archive = tar::Builder::new(BufWriter::new(&mut layer));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_file("coracle", &mut File::open("/proc/self/exe")?)?;
    let libraries = shared_libraries();
    for library in &libraries {
        archive.append_file(library.strip_prefix("/")?, &mut File::open(library).at(library)?)?;
    }
    archive.into_inner()?.into_inner().map_err(|error| error.into_error())?;
    if !libraries.is_empty() {
        let folders: Vec<_> = libraries.iter().filter_map(|library| library.parent()?.to_str()).collect();
        run["Env"] = json!([format!("LD_LIBRARY_PATH={}", folders.join(":"))]);
    }

    let size = layer.stream_position()?;
    layer.rewind()?;
    let diff_id = Hashing::new(&layer).finish()?;
    layer.rewind()?;
    staging.add_layer(&diff_id, layer)?;
    let config = json!({"os": "linux", "architecture": manifest::architecture(), "config": run, "rootfs": {"type": "layers", "diff_ids": [diff_id]}});
    staging.commit(config.to_string().as_bytes(), &[name.to_string()], Source::Builtin, size)
}

/// The loader and libraries of a build that is not static, under the names by which they were loaded.
fn shared_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn collect(object: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid entry with a terminated name, and `found` is the vector below.
        let (name, found) = unsafe { (CStr::from_ptr((*object).dlpi_name), &mut *found.cast::<Vec<PathBuf>>()) };
        found.extend(Some(Path::new(OsStr::from_bytes(name.to_bytes())).to_owned()).filter(|path| path.is_absolute()));
        0
    }
    let mut found = Vec::<PathBuf>::new();
    // SAFETY: `collect` uses the pointer only during this call.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut found).cast()) };
    found
}
