//! Finds the keys that a JSON document repeats. Parsing keeps the last of each, in silence.

use std::collections::BTreeSet;
use std::fmt::Write;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// The paths of the repeated keys, up to the first syntax error.
pub fn in_json(bytes: &[u8]) -> Vec<String> {
    let mut search = Search::default();
    (&mut search).deserialize(&mut serde_json::Deserializer::from_slice(bytes)).ok();
    search.found
}

#[derive(Default)]
struct Search {
    path: String,
    found: Vec<String>,
}

impl<'de> DeserializeSeed<'de> for &mut Search {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! skip {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Search {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("JSON")
    }

    skip!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let length = self.path.len();
        for index in 0.. {
            write!(self.path, "[{index}]").ok();
            let item = items.next_element_seed(&mut *self)?;
            self.path.truncate(length);
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let (length, mut seen) = (self.path.len(), BTreeSet::new());
        while let Some(key) = entries.next_key::<String>()? {
            self.path += if length == 0 { "" } else { "." };
            self.path += &crate::json::shown_key(&key);
            if !seen.insert(key) && self.found.len() < 100 {
                self.found.push(self.path.clone());
            }
            entries.next_value_seed(&mut *self)?;
            self.path.truncate(length);
        }
        Ok(())
    }
}
