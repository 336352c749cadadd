//! Links libseccomp statically. Its crate asks for the shared library, which makes a static binary crash; the linker
//! takes an archive instead when it finds that first.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

const ARCHIVE: &str = "libseccomp.a";

fn main() -> Result<(), Box<dyn Error>> {
    let (linker, folder) = (env::var("RUSTC_LINKER").unwrap_or("cc".into()), env::var("OUT_DIR")?);
    let found = String::from_utf8(Command::new(linker).arg(format!("-print-file-name={ARCHIVE}")).output()?.stdout)?;
    let copied = std::fs::copy(found.trim(), Path::new(&folder).join(ARCHIVE));
    copied.map_err(|error| format!("cannot find {ARCHIVE} ({error}); install libseccomp-dev"))?;
    println!("cargo::rerun-if-changed={}", found.trim());
    println!("cargo::rustc-link-search=native={folder}");
    Ok(())
}
