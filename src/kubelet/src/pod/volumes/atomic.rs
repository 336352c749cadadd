//! Replaces all the files of a volume at once, in the layout that programs which watch such volumes expect:
//! each name is a link through `..data`, itself a link to the current version's folder.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Component, Path};

use anyhow::ensure;
use coracle_host::files::{self, At};

const DATA: &str = "..data";

pub struct Entry {
    pub content: Vec<u8>,
    pub mode: u32,
    pub owner: Option<u32>,
}

/// By relative path.
pub type Payload = BTreeMap<String, Entry>;

fn count_files(folder: &Path) -> std::io::Result<usize> {
    files::list(folder)?.iter().map(|entry| if entry.is_dir() { count_files(entry) } else { Ok(1) }).sum()
}

/// With a `group`, its members may read every file.
pub fn write(volume: &Path, payload: &Payload, group: Option<u32>) -> anyhow::Result<()> {
    let current = volume.join(DATA);
    let is_current =
        |(path, entry): (&String, &Entry)| fs::read(current.join(path)).is_ok_and(|own| own == entry.content);
    if !(current.exists() && payload.iter().all(is_current) && count_files(&current)? == payload.len()) {
        let version = format!("..{}", coracle_api::time::now().strftime("%Y_%m_%d_%H_%M_%S.%9f"));
        fill(&volume.join(&version), payload, group)?;
        let next = volume.join("..data_tmp");
        files::optional(fs::remove_file(&next))?;
        symlink(&version, &next).and_then(|()| fs::rename(&next, &current)).at(volume)?;
    }
    let (version, shown) = (fs::read_link(&current).at(&current)?, files::list(&current)?);
    for name in shown.iter().filter_map(|entry| entry.file_name()).filter(|name| !volume.join(name).is_symlink()) {
        symlink(Path::new(DATA).join(name), volume.join(name)).at(volume)?;
    }
    for entry in files::list(volume)? {
        if entry.is_symlink() && !entry.exists() {
            fs::remove_file(&entry).at(&entry)?;
        } else if files::name_of(&entry).starts_with("..") && !entry.is_symlink() && !entry.ends_with(&version) {
            fs::remove_dir_all(&entry).at(&entry)?;
        }
    }
    Ok(())
}

fn fill(version: &Path, payload: &Payload, group: Option<u32>) -> anyhow::Result<()> {
    files::create_folder(version, 0o755)?;
    for (path, Entry { content, mode, owner }) in payload {
        let is_plain =
            Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(
            is_plain && !path.is_empty() && !path.starts_with(".."),
            "the path {path:?} does not lie within the volume"
        );
        let file = version.join(path);
        file.parent().map_or(Ok(()), |parent| files::create_folder(parent, 0o755))?;
        let mode = fs::Permissions::from_mode(mode & 0o777 | group.map_or(0, |_| 0o440));
        fs::write(&file, content)
            .and_then(|()| chown(&file, owner.map(|owner| coracle_image::ids::USERS.fit(owner)), group))
            .and_then(|()| fs::set_permissions(&file, mode))
            .at(&file)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_version_replaces_the_old_one_whole() {
        let volume = tempfile::tempdir().unwrap();
        let put = |files: &[(&str, &str)]| {
            write(
                volume.path(),
                &files
                    .iter()
                    .map(|(path, text)| {
                        (path.to_string(), Entry { content: text.as_bytes().into(), mode: 0o644, owner: None })
                    })
                    .collect(),
                None,
            )
        };
        put(&[("a", "1"), ("dir/b", "2")]).unwrap();
        let first = fs::read_link(volume.path().join(DATA)).unwrap();
        put(&[("a", "1"), ("dir/b", "2")]).unwrap();
        assert_eq!(fs::read_link(volume.path().join(DATA)).unwrap(), first);
        put(&[("dir/b", "3")]).unwrap();
        assert_eq!(fs::read_to_string(volume.path().join("dir/b")).unwrap(), "3");
        assert_eq!(files::list(volume.path()).unwrap().len(), 3, "one version, its link and `dir`");
        assert!(put(&[("x/../../escape", "")]).is_err());
    }
}
