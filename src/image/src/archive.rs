//! Imports OCI layout archives and those of `docker save`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use crate::entries::{self, decompress};
use crate::manifest::{Config, Descriptor, MAX_DOCUMENT, MAX_INDEX_DEPTH, Manifest};
use crate::store::Source;
use crate::unpack::rooted;
use crate::{ImageName, Store, digest};

const MAX_MEMBERS: usize = 100_000;
const MAX_NAME: usize = 1024;

/// One image of an archive. The paths are names within it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

/// An archive's files by name. On disk they are numbered, so that no name of theirs is ever used as a path.
struct Members(HashMap<PathBuf, PathBuf>);

impl Store {
    /// Returns the names of the images. `name` is for an archive of one image that has none.
    pub fn import(&self, archive: &mut (dyn Read + Send), name: Option<&ImageName>) -> anyhow::Result<Vec<String>> {
        let staging = self.stage()?;
        let members =
            Members::spool(archive, staging.folder.path()).context("it is truncated, or not a tar archive")?;
        let mut listed = members.images()?;
        match (name, &mut listed[..]) {
            (Some(name), [only]) => only.repo_tags = Some(vec![name.to_string()]),
            (Some(_), _) => bail!("it holds {} images, so one name cannot be given to it", listed.len()),
            _ => {}
        }
        let mut images = Vec::new();
        for image in listed {
            let names = image.repo_tags.iter().flatten().map(|tag| Ok(tag.parse::<ImageName>()?.to_string()));
            let names = names.collect::<anyhow::Result<Vec<_>>>()?;
            ensure!(!names.is_empty(), "an image in it has no name; save it by name, or give one with --name");
            let (config, mut size) = (members.document(&image.config)?, 0);
            for (member, diff_id) in image.layers.iter().zip(Config::layers(&config, image.layers.len())?) {
                let file = members.open(member)?;
                size += file.metadata()?.len();
                if !staging.find_layer(&diff_id)? {
                    staging.add_layer(&diff_id, file)?;
                }
            }
            images.push((config, names, size));
        }
        ensure!(!images.is_empty(), "it holds no image for this machine");
        for (config, names, size) in &images {
            staging.commit(config, names, Source::Archive, *size)?;
        }
        Ok(images.into_iter().flat_map(|(_, names, _)| names).collect())
    }
}

fn blob_name(digest: &str) -> anyhow::Result<String> {
    Ok(format!("blobs/sha256/{}", digest::hex(digest)?))
}

impl Members {
    fn spool(archive: &mut (dyn Read + Send), folder: &Path) -> anyhow::Result<Self> {
        let (mut files, mut links, mut index) = (HashMap::new(), Vec::new(), 0);
        entries::each(decompress(archive)?, |entry| {
            index += 1;
            ensure!(index <= MAX_MEMBERS, "it has more than {MAX_MEMBERS} members");
            let longest = entry.path_bytes().len().max(entry.link_name_bytes().map_or(0, |link| link.len()));
            ensure!(longest <= MAX_NAME, "a name in it is longer than {MAX_NAME} bytes");
            let (name, kind) = (rooted(&entry.path()?), entry.header().entry_type());
            if let Some(target) = entry.link_name()? {
                let base = if kind.is_symlink() { name.with_file_name("") } else { PathBuf::new() };
                links.push((name, rooted(&base.join(target))));
            } else if kind.is_file() {
                let path = folder.join(format!("member-{index}"));
                let copied = io::copy(entry, &mut File::create(&path)?)?;
                ensure!(copied == entry.size(), "{} ends after {copied} of {} bytes", name.display(), entry.size());
                files.insert(name, path);
            }
            Ok(())
        })?;
        for (name, target) in links {
            files.extend(files.get(&target).cloned().map(|path| (name, path)));
        }
        Ok(Self(files))
    }

    fn path(&self, name: &str) -> anyhow::Result<&PathBuf> {
        self.0
            .get(&rooted(Path::new(name)))
            .with_context(|| format!("it lacks {name}, so it is truncated or not an image archive"))
    }

    fn open(&self, name: &str) -> anyhow::Result<File> {
        Ok(File::open(self.path(name)?)?)
    }

    /// A document that is named by its digest is checked against it.
    fn document(&self, name: &str) -> anyhow::Result<Vec<u8>> {
        ensure!(self.path(name)?.metadata()?.len() <= MAX_DOCUMENT, "{name} is larger than {MAX_DOCUMENT} bytes");
        let bytes = fs::read(self.path(name)?)?;
        let named = format!("sha256:{}", name.rsplit('/').next().unwrap_or_default().trim_end_matches(".json"));
        if digest::hex(&named).is_ok() {
            digest::verify(&named, &digest::of(&bytes))?;
        }
        Ok(bytes)
    }

    fn images(&self) -> anyhow::Result<Vec<Listed>> {
        if self.path("manifest.json").is_ok() || self.path("index.json").is_err() {
            return serde_json::from_slice(&self.document("manifest.json")?).context("its manifest.json is malformed");
        }
        let index = Manifest::parse(&self.document("index.json")?)?;
        index.manifests.iter().flatten().filter(|entry| entry.runs_here()).map(|entry| self.oci_image(entry)).collect()
    }

    fn oci_image(&self, entry: &Descriptor) -> anyhow::Result<Listed> {
        let annotation = |key: &str| entry.annotations.as_ref()?.get(key);
        // The standard annotation may hold a bare tag, which names no image.
        let full_name = annotation("org.opencontainers.image.ref.name").filter(|name| name.contains([':', '/']));
        let repo_tags = annotation("io.containerd.image.name").or(full_name).map(|name| vec![name.clone()]);
        let mut digest = entry.digest.clone();
        for _ in 0..MAX_INDEX_DEPTH {
            let manifest = Manifest::parse(&self.document(&blob_name(&digest)?)?)?;
            if let Some(config) = &manifest.config {
                let layers =
                    manifest.layers.iter().flatten().map(|layer| blob_name(&layer.digest)).collect::<Result<_, _>>()?;
                return Ok(Listed { config: blob_name(&config.digest)?, repo_tags, layers });
            }
            digest = manifest.entry_for_here()?.to_owned();
        }
        bail!("its indexes nest more than {MAX_INDEX_DEPTH} deep")
    }
}

#[test]
fn fuzz_archives_are_imported_whole_or_not_at_all() {
    let layer = [0; 1024];
    let config = serde_json::json!({
        "os": "linux", "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "rootfs": {"type": "layers", "diff_ids": [digest::of(&layer)]},
    });
    let manifest = r#"[{"Config": "config", "RepoTags": ["app:1"], "Layers": ["layer"]}]"#;
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in
        [("manifest.json", manifest.as_bytes()), ("config", config.to_string().as_bytes()), ("layer", &layer)]
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, name, content).unwrap();
    }
    coracle_fuzz::bytes(200, vec![builder.into_inner().unwrap()], |mut bytes| {
        // In memory, since an import flushes the whole file system.
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let store = Store::new(folder.path());
        let outcome = store.import(&mut bytes, None);
        let images = Vec::from_iter(store.list().unwrap().into_iter().map(|record| store.load(record).unwrap()));
        assert_eq!(images.is_empty(), outcome.is_err());
        assert!(images.iter().flat_map(|image| &image.layers).all(|layer| layer.is_dir()));
        outcome.is_ok()
    });
}
