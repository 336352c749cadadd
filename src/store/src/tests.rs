use std::process::Command;

use coracle_api::{Change, Filter, Key};
use serde_json::json;
use tempfile::TempDir;

use super::*;

const THINGS: &str = "things";

fn open_in(folder: &Path) -> Result<Store, Error> {
    Store::embedded(folder, Keyring::open(&folder.join("keys"), true)?)
}

fn open() -> (TempDir, Store) {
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

fn write(name: &str, value: u64, expected: Option<Revision>) -> Write {
    let draft = Draft::new(&json!({"metadata": {"name": name}, "value": value}));
    Write { collection: THINGS.into(), expected, draft, delete: false, durability: Durability::Now }
}

async fn set_with(store: &Store, name: &str, value: u64, edit: impl FnOnce(&mut Write)) -> Revision {
    let mut write = write(name, value, store.mirror.get(THINGS, &Key::cluster(name)).map(|old| old.meta.revision));
    edit(&mut write);
    store.backend.commit(write).await.unwrap().meta.revision
}

async fn set(store: &Store, name: &str, value: u64) -> Revision {
    set_with(store, name, value, |_| ()).await
}

fn contents(store: &Store, range: Range) -> Vec<String> {
    let page = store.mirror.list(THINGS, &Filter::default(), &range).unwrap();
    page.objects.iter().map(|object| format!("{}={}", object.meta.key, object.value()["value"])).collect()
}

fn watch(store: &Store, after: Revision) -> Watcher {
    store.mirror.watch(&THINGS.into(), after)
}

/// Runs writers of every durability at once. Returns the acknowledged revisions, sorted, and what a watcher saw.
async fn race() -> (Vec<Revision>, Vec<Change>) {
    let (_folder, store) = open();
    let (mut watcher, store) = (watch(&store, store.mirror.revision()), Arc::new(store));
    let mut writers = tokio::task::JoinSet::new();
    for (index, durability) in [Durability::Now, Durability::Soon, Durability::AtStop].repeat(3).into_iter().enumerate()
    {
        let store = store.clone();
        writers.spawn(async move {
            let mut revisions = Vec::new();
            for value in 0..30 {
                revisions
                    .push(set_with(&store, &index.to_string(), value, |write| write.durability = durability).await);
                tokio::task::yield_now().await;
            }
            revisions
        });
    }
    let mut seen = Vec::new();
    while seen.len() < 9 * 30 {
        seen.extend(watcher.next().await.unwrap());
    }
    let mut acknowledged = writers.join_all().await.concat();
    acknowledged.sort();
    (acknowledged, seen)
}

#[tokio::test(flavor = "multi_thread")]
async fn watches_are_ordered_unique_and_reliable() {
    let (acknowledged, seen) = race().await;
    assert!(acknowledged.is_sorted_by(|one, next| one < next));
    assert_eq!(seen.iter().map(Change::revision).collect::<Vec<_>>(), acknowledged);
}

#[tokio::test]
async fn watches_are_resumable_and_bookmarkable() {
    let (_folder, store) = open();
    let first = set(&store, "a", 1).await;
    let second = set(&store, "a", 2).await;
    let elsewhere = store.backend.commit(Write { collection: "others".into(), ..write("x", 0, None) }).await.unwrap();
    let mut watcher = watch(&store, first);
    assert_eq!(watcher.next().await.unwrap().iter().map(Change::revision).collect::<Vec<_>>(), [second]);
    assert_eq!(watcher.bookmark(), elsewhere.meta.revision);
    let third = set(&store, "a", 3).await;
    assert_eq!(watch(&store, watcher.bookmark()).next().await.unwrap()[0].revision(), third);
}

#[tokio::test]
async fn one_of_two_racing_writes_wins() {
    let (_folder, store) = open();
    let results = tokio::join!(store.backend.commit(write("a", 1, None)), store.backend.commit(write("a", 2, None)));
    assert_eq!((results.0.is_ok(), results.1.err()), (true, Some(Error::Conflict)));
    assert_eq!(contents(&store, Range::default()), ["a=1"]);
}

#[tokio::test]
async fn lists_go_back_to_a_past_revision() {
    let (_folder, store) = open();
    set(&store, "a", 1).await;
    set(&store, "c", 1).await;
    let revision = Some(set(&store, "d", 1).await);
    set(&store, "a", 2).await;
    set(&store, "a", 3).await;
    set(&store, "b", 1).await;
    set_with(&store, "c", 1, |write| write.delete = true).await;
    assert_eq!(contents(&store, Range::default()), ["a=3", "b=1", "d=1"]);
    assert_eq!(contents(&store, Range { revision, ..Range::default() }), ["a=1", "c=1", "d=1"]);
    assert_eq!(contents(&store, Range { revision, after: Some(Key::cluster("a")), limit: Some(1) }), ["c=1"]);
}

#[tokio::test]
async fn a_watcher_that_falls_behind_expires() {
    let (_folder, store) = open();
    let mut watcher = watch(&store, store.mirror.revision());
    for value in 0..=mirror::HISTORY_LENGTH as u64 {
        set_with(&store, "a", value, |write| write.durability = Durability::AtStop).await;
    }
    assert!(matches!(watcher.next().await, Err(Error::Expired { .. })));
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
