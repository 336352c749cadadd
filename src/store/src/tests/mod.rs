//! What holds for every backend. Each case runs on both.

mod embedded;
mod etcd;

use coracle_api::{Change, Filter, Key};
use serde_json::json;

use super::*;

const THINGS: &str = "things";

macro_rules! on_both_backends {
    ($($case:ident),*) => {$(
        mod $case {
            #[tokio::test(flavor = "multi_thread")]
            async fn embedded() {
                let (_folder, store) = super::embedded::open();
                super::$case(store).await;
            }

            #[test]
            fn etcd() {
                super::etcd::with_etcd(async |server| super::$case(server.open().await).await);
            }
        }
    )*};
}

on_both_backends!(
    watches_are_ordered_unique_and_reliable,
    watches_are_resumable_and_bookmarkable,
    one_of_two_racing_writes_wins,
    lists_go_back_to_a_past_revision,
    a_watcher_that_falls_behind_expires
);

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
async fn race(store: Store) -> (Vec<Revision>, Vec<Change>) {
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

async fn watches_are_ordered_unique_and_reliable(store: Store) {
    let (acknowledged, seen) = race(store).await;
    assert!(acknowledged.is_sorted_by(|one, next| one < next));
    assert_eq!(seen.iter().map(Change::revision).collect::<Vec<_>>(), acknowledged);
}

async fn watches_are_resumable_and_bookmarkable(store: Store) {
    let first = set(&store, "a", 1).await;
    let second = set(&store, "a", 2).await;
    let elsewhere = store.backend.commit(Write { collection: "others".into(), ..write("x", 0, None) }).await.unwrap();
    let mut watcher = watch(&store, first);
    assert_eq!(watcher.next().await.unwrap().iter().map(Change::revision).collect::<Vec<_>>(), [second]);
    assert_eq!(watcher.bookmark(), elsewhere.meta.revision);
    let third = set(&store, "a", 3).await;
    assert_eq!(watch(&store, watcher.bookmark()).next().await.unwrap()[0].revision(), third);
}

async fn one_of_two_racing_writes_wins(store: Store) {
    let results = tokio::join!(store.backend.commit(write("a", 1, None)), store.backend.commit(write("a", 2, None)));
    let ((Ok(winner), Err(Error::Conflict)) | (Err(Error::Conflict), Ok(winner))) = results else {
        panic!("not one winner")
    };
    assert_eq!(contents(&store, Range::default()), [format!("a={}", winner.value()["value"])]);
}

async fn lists_go_back_to_a_past_revision(store: Store) {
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
    for revision in [None, revision] {
        let first = store.mirror.list(THINGS, &Filter::default(), &Range { revision, after: None, limit: Some(1) });
        assert_eq!(first.map(|page| (page.objects.len(), page.remaining)).unwrap(), (1, 2));
    }
}

async fn a_watcher_that_falls_behind_expires(store: Store) {
    let mut watcher = watch(&store, store.mirror.revision());
    // More bytes than the history holds.
    let large = Draft::new(&json!({"metadata": {"name": "a"}, "value": "x".repeat(1 << 20)}));
    for _ in 0..17 {
        set_with(&store, "a", 0, |write| (write.draft, write.durability) = (large.clone(), Durability::AtStop)).await;
    }
    assert!(matches!(watcher.next().await, Err(Error::Expired { .. })));
}
