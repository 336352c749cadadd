use std::fs::File;
use std::io::{IsTerminal, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use coracle_image::{Downloader, ImageName, Puller, Record, Store};
use coracle_runtime::Builtin;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use crate::server::image_store;
use crate::server::pulls::PullOptions;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    place: crate::admin::Place,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Load an OCI or docker archive, which may be compressed with gzip or zstd
    Import(Import),
    /// Fetch an image from its registry
    Pull {
        image: ImageName,
        #[command(flatten)]
        options: PullOptions,
    },
    /// Show the stored images
    List,
    /// Delete images that no running container uses
    #[command(alias = "rm")]
    Remove {
        /// A name, as `list` shows it or as a pod would write it
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Import {
    /// The archive, or - for standard input
    #[arg(value_name = "IMAGE.tar")]
    archive: PathBuf,
    /// Store the archive's one image under this name
    #[arg(id = "image-name", long = "name", value_name = "IMAGE")]
    name: Option<ImageName>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    crate::require_root("coracle image")?;
    let data_dir = options.place.options()?.data_dir;
    let store = image_store(&data_dir);
    match options.command {
        Command::Import(archive) => import(&[store], archive),
        Command::Remove { images } => remove(&store, &data_dir, &images),
        Command::Pull { image, options } => {
            crate::block_on(Downloader { store, settings: options.settings() }.pull(&image, &[])).with_context(
                || format!("cannot pull {image}; check the name, and that the registry can be reached"),
            )?;
            crate::print(format!("Pulled {image}\n"))
        }
        Command::List => list(&store.list()?),
    }
}

pub fn list(records: &[Record]) -> anyhow::Result<()> {
    let width = records.iter().map(|record| record.name.len()).max().unwrap_or(4);
    let row = |record: &Record| format!("{:width$}  {:.19}  {}\n", record.name, record.id, HumanBytes(record.size));
    crate::print(format!("{:width$}  {:19}  SIZE\n{}", "NAME", "ID", records.iter().map(row).collect::<String>()))
}

/// Removes all or none.
fn remove(store: &Store, data_dir: &Path, images: &[String]) -> anyhow::Result<()> {
    let (records, in_use) = (store.list()?, Builtin::images_in_use(&data_dir.join("agent/sandboxes"))?);
    let mut names = Vec::new();
    for image in images {
        let full_name = image.parse::<ImageName>().map(|name| name.to_string()).unwrap_or_default();
        let record = records.iter().find(|record| record.name == *image || record.name == full_name);
        let record =
            record.with_context(|| format!("there is no image {image}; `coracle image list` shows the names"))?;
        if let Some((_, user)) = in_use.iter().find(|(id, _)| id == record.origin.as_ref().unwrap_or(&record.id)) {
            bail!("the container {user:?} runs {image}, so nothing was removed; delete its pod first");
        }
        names.push(record.name.clone());
    }
    let space = store.remove(&names)?.map_or_else(
        || "a pull or import is under way, so the next removal frees the space".into(),
        |bytes| format!("that freed {}", HumanBytes(bytes)),
    );
    crate::print(format!("Removed {}; {space}\n", names.join(", ")))
}

pub fn import(stores: &[Store], Import { archive, name }: Import) -> anyhow::Result<()> {
    let failure = || {
        format!(
            "cannot import {}, and nothing was stored. Save the image again, with `docker save` or the like",
            archive.display()
        )
    };
    // A socket, or another user's pipe, cannot be opened again through /dev/stdin.
    let stdin = || std::io::stdin().as_fd().try_clone_to_owned().map(File::from);
    let file = if archive == Path::new("-") { stdin() } else { File::open(&archive) }
        .with_context(|| format!("cannot open {}; give the path of an image archive", archive.display()))?;
    ensure!(!file.is_terminal(), "the input is a terminal; pipe an archive into this command, as from `docker save`");
    let is_stream = stores.len() > 1 && !file.metadata()?.is_file();
    let mut file =
        if is_stream { spool(file).context("cannot keep the archive for the other nodes; set TMPDIR")? } else { file };
    let (bar, template) = match file.metadata()?.len() {
        0 => (ProgressBar::no_length(), "Importing {bytes} {spinner}"),
        size => (ProgressBar::new(size), "Importing {wide_bar} {bytes}/{total_bytes} {spinner}"),
    };
    bar.set_style(ProgressStyle::with_template(template)?);
    bar.enable_steady_tick(std::time::Duration::from_millis(100));
    let mut imported = Ok(Vec::new());
    for (index, store) in stores.iter().enumerate() {
        if index > 0 {
            file.rewind().map(|()| bar.reset())?;
        }
        imported = imported.and_then(|_| store.import(&mut bar.wrap_read(&file), name.as_ref()));
    }
    // The writer fails if the padding after the archive's last file has no reader.
    imported.is_ok().then(|| std::io::copy(&mut &file, &mut std::io::sink()));
    bar.finish_and_clear();
    imported.with_context(failure)?.iter().try_for_each(|name| crate::print(format!("Imported {name}\n")))
}

fn spool(mut stream: File) -> std::io::Result<File> {
    let mut copy = tempfile::tempfile()?;
    std::io::copy(&mut stream, &mut copy).and_then(|_| copy.rewind()).map(|()| copy)
}
