use std::process::Command;

use tempfile::TempDir;

use super::*;

fn open_in(folder: &Path) -> Result<Store, Error> {
    Store::embedded(folder, Keyring::open(&folder.join("keys"), true)?)
}

pub fn open() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = open_in(folder.path()).unwrap();
    (folder, store)
}

/// Opens a copy of the files as they are now, which is what a crash of the process leaves.
fn open_copy(folder: &TempDir) -> (TempDir, Result<Store, Error>) {
    let copy = TempDir::new().unwrap();
    assert!(Command::new("cp").arg("-aT").args([folder.path(), copy.path()]).status().unwrap().success());
    let store = open_in(copy.path());
    (copy, store)
}

#[tokio::test]
async fn a_clean_stop_keeps_everything() {
    let (folder, store) = open();
    set(&store, "now", 1).await;
    set_with(&store, "soon", 2, |write| write.durability = Durability::Soon).await;
    let last = set_with(&store, "stop", 3, |write| write.durability = Durability::AtStop).await;
    store.backend.close().await.unwrap();
    assert_eq!(store.backend.commit(write("late", 0, None)).await.err(), Some(Error::Closed));
    let (_copy, Ok(store)) = open_copy(&folder) else { panic!("the store does not open") };
    assert_eq!(contents(&store, Range::default()), ["now=1", "soon=2", "stop=3"]);
    assert_eq!((store.mirror.revision(), store.backend.recovered_from_crash()), (last, false));
}

#[tokio::test]
async fn a_crash_keeps_durable_writes_and_reuses_no_revision() {
    let (folder, store) = open();
    set(&store, "lease", 1).await;
    let last = set_with(&store, "lease", 2, |write| write.durability = Durability::AtStop).await;
    let (_copy, Ok(store)) = open_copy(&folder) else { panic!("the store does not open") };
    assert_eq!(contents(&store, Range::default()), ["lease=1"]);
    assert!(store.backend.recovered_from_crash());
    assert!(matches!(watch(&store, last).poll(), Err(Error::Expired { .. })));
    assert!(set(&store, "next", 0).await > last);
}

#[test]
fn a_newer_format_or_a_lost_database_is_refused() {
    let (folder, _store) = open();
    std::fs::remove_dir_all(folder.path().join("sled")).unwrap();
    assert!(open_copy(&folder).1.err().unwrap().to_string().contains("revision counter is missing"));
    std::fs::write(folder.path().join("format"), "2\n").unwrap();
    assert!(open_copy(&folder).1.err().unwrap().to_string().contains("newer build"));
}
