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

/// The files as they are now, which is what a crash of the process leaves.
fn copy_of(folder: &TempDir) -> TempDir {
    let copy = TempDir::new_in("/dev/shm").unwrap();
    assert!(Command::new("cp").arg("-aT").args([folder.path(), copy.path()]).status().unwrap().success());
    copy
}

fn open_copy(folder: &TempDir) -> (TempDir, Result<Store, Error>) {
    let copy = copy_of(folder);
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
    assert!(open_copy(&folder).1.err().unwrap().to_string().contains("its database is missing"));
    std::fs::write(folder.path().join("format"), "2\n").unwrap();
    assert!(open_copy(&folder).1.err().unwrap().to_string().contains("newer build"));
}

/// Some of the values are large enough for sled to keep them in files of their own.
async fn fill(store: &Store, rounds: u64) {
    for value in 0..rounds {
        let name = (value % 7).to_string();
        let padding = "x".repeat(if value % 10 == 9 { 200_000 } else { 500 });
        let draft = Draft::new(&json!({"metadata": {"name": name}, "value": value, "padding": padding}));
        set_with(store, &name, value, |write| write.draft = draft).await;
    }
}

#[tokio::test]
async fn fuzz_a_flipped_bit_or_a_torn_block_is_harmless_or_refused() {
    let (folder, store) = open();
    fill(&store, 40).await;
    let expected = contents(&store, Range::default());
    let listing = Command::new("find").args([".", "-type", "f", "-size", "+0"]).current_dir(&folder).output().unwrap();
    let mut names = Vec::from_iter(str::from_utf8(&listing.stdout).unwrap().lines());
    names.retain(|name| !["./keys", "./spare"].contains(name));
    names.extend(["./sled/db"; 6]);
    let mut refusals = 0;
    coracle_fuzz::bytes(60, vec![vec![0; 8]], |bytes| {
        let number = crc32fast::hash(bytes) as usize;
        let copy = copy_of(&folder);
        let path = copy.path().join(names[number % names.len()]);
        let mut content = std::fs::read(&path).unwrap();
        let place = (number >> 8) % content.len();
        match number & 0x80 {
            0 => content[place] ^= 1 << (number >> 4 & 7),
            _ => content.iter_mut().skip(place & !511).take(512).for_each(|byte| *byte = 0),
        }
        std::fs::write(&path, content).unwrap();
        match open_in(copy.path()) {
            Ok(store) => {
                assert_eq!(contents(&store, Range::default()), expected, "{path:?} at {place}");
                coracle_host::helper::on_own_thread(|| close(store));
            }
            Err(error) => {
                refusals += 1;
                assert!(
                    ["snapshot restore", "newer build"].iter().any(|cure| error.to_string().contains(cure)),
                    "{error}"
                );
            }
        }
        true
    });
    println!("{refusals} refused");
    assert!(refusals > 0);
}

fn close(store: Store) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(store.backend.close()).unwrap();
}

#[tokio::test]
async fn a_database_that_has_gone_back_in_time_is_refused() {
    let (folder, store) = open();
    set(&store, "a", 1).await;
    let earlier = copy_of(&folder);
    set(&store, "a", 2).await;
    std::fs::copy(folder.path().join("witness"), earlier.path().join("witness")).unwrap();
    assert!(open_in(earlier.path()).err().unwrap().to_string().contains("writes that were acknowledged are missing"));
}

#[tokio::test]
async fn space_is_given_back() {
    let (folder, store) = open();
    let large = |name| Draft::new(&json!({"metadata": {"name": name}, "value": "x".repeat(20_000)}));
    let names = Vec::from_iter((0..1000).map(|number| number.to_string()));
    for delete in [false, true] {
        let writes =
            names.iter().map(|name| set_with(&store, name, 0, move |it| (it.draft, it.delete) = (large(name), delete)));
        futures::future::join_all(writes).await;
    }
    set(&store, "last", 1).await;
    assert!(coracle_host::files::disk_usage(&folder.path().join("sled")).bytes < 17 << 20);
    assert_eq!(contents(&open_copy(&folder).1.unwrap(), Range::default()), ["last=1"]);
}

/// `UPDATES` makes it a long run.
#[tokio::test]
async fn many_updates_leave_a_small_store_and_a_stalled_watcher_expires() {
    const OBJECTS: u64 = 100;
    const SIZE: u64 = 2000;
    let updates = std::env::var("UPDATES").map_or(11_000, |count| count.parse().unwrap());
    let (folder, store) = open();
    let (mut stalled, mut largest) = (watch(&store, store.mirror.revision()), 0);
    let size = || coracle_host::files::disk_usage(&folder.path().join("sled")).bytes;
    let (names, padding) = (Vec::from_iter((0..OBJECTS).map(|it| it.to_string())), "x".repeat(SIZE as usize));
    for round in 0..updates / OBJECTS {
        let draft = |name| Draft::new(&json!({"metadata": {"name": name}, "value": round, "padding": padding}));
        let writes = names.iter().map(|name| set_with(&store, name, round, move |write| write.draft = draft(name)));
        futures::future::join_all(writes).await;
        largest = largest.max(size());
    }
    println!("{updates} updates of {} live bytes: {} on disk, at most {largest}", OBJECTS * SIZE, size());
    assert!(largest < 6 * OBJECTS * SIZE + (18 << 20));
    assert!(matches!(stalled.poll(), Err(Error::Expired { .. })));
}

#[tokio::test]
async fn a_watcher_with_a_limit_skips_nothing() {
    let (_folder, store) = open();
    let mut watcher = watch(&store, store.mirror.revision()).at_most(2);
    let written = [set(&store, "a", 1).await, set(&store, "a", 2).await, set(&store, "a", 3).await];
    for part in written.chunks(2) {
        assert_eq!(Vec::from_iter(watcher.next().await.unwrap().iter().map(Change::revision)), part);
        assert_eq!(Some(&watcher.bookmark()), part.last());
    }
}
