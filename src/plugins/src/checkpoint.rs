//! State that must outlast a restart: `{"version": 1, "state": ...}`, replaced durably at each change.

use std::path::PathBuf;

use anyhow::ensure;
use coracle_host::files::{self, At};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const VERSION: u64 = 1;

pub struct Checkpoint<T> {
    path: PathBuf,
    state: Mutex<T>,
}

impl<T: Clone + Default + PartialEq + Serialize + DeserializeOwned> Checkpoint<T> {
    /// A damaged file is set aside: a node that runs with less knowledge is of more use than one that stays down.
    pub fn load(path: PathBuf) -> anyhow::Result<Self> {
        let Some(bytes) = files::optional(std::fs::read(&path)).at(&path)? else {
            return Ok(Self { path, state: Mutex::default() });
        };
        let mut stored: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        ensure!(
            stored["version"].as_u64() <= Some(VERSION),
            "{} was written by a newer release of Coracle; run that release again",
            path.display()
        );
        let state = match serde_json::from_value(stored.get_mut("state").map(Value::take).unwrap_or_default()) {
            Ok(state) => state,
            Err(why) => {
                let aside = path.with_extension("damaged");
                std::fs::rename(&path, &aside).at(&path)?;
                tracing::error!("{} is unreadable ({why}); restart the pods that it served", aside.display());
                T::default()
            }
        };
        Ok(Self { path, state: Mutex::new(state) })
    }

    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&self.state.lock())
    }

    /// A change that cannot be written is not made.
    pub fn update<R>(&self, edit: impl FnOnce(&mut T) -> R) -> std::io::Result<R> {
        let mut state = self.state.lock();
        let mut next = state.clone();
        let outcome = edit(&mut next);
        if next != *state {
            files::replace_durably(&self.path, json!({"version": VERSION, "state": next}).to_string(), 0o600)?;
            *state = next;
        }
        Ok(outcome)
    }
}

#[test]
fn a_checkpoint_survives_and_bad_ones_are_kept_or_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    let load = || Checkpoint::<Vec<u8>>::load(path.clone());
    load().unwrap().update(|state| state.push(7)).unwrap();
    assert_eq!(load().unwrap().read(Clone::clone), [7]);

    std::fs::write(&path, r#"{"version": 2, "state": []}"#).unwrap();
    assert!(load().err().unwrap().to_string().contains("newer release"));

    std::fs::write(&path, "[1").unwrap();
    assert!(load().unwrap().read(Vec::is_empty));
    assert_eq!(std::fs::read(path.with_extension("damaged")).unwrap(), b"[1");
}
