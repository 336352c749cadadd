//! The few messages of etcd's v3 API that the store uses.

use coracle_api::Revision;
use coracle_api::codec::wire::{self, Wire, Writer};

/// The first key after all that begin with `prefix`, which ends in a slash.
fn end_of(prefix: &str) -> String {
    format!("{}0", prefix.trim_end_matches('/'))
}

pub fn get(key: &str) -> Vec<u8> {
    let mut out = Writer::default();
    out.bytes(1, key);
    out.0
}

/// The keys with `prefix`, from `first` on. Revision 0 is the present.
pub fn range(first: &str, prefix: &str, limit: i64, revision: Revision) -> Vec<u8> {
    let mut out = Writer(get(first));
    out.bytes(2, end_of(prefix));
    out.varint(3, limit);
    out.varint(4, revision as i64);
    out.0
}

pub fn compact(revision: Revision) -> Vec<u8> {
    let mut out = Writer::default();
    out.varint(1, revision as i64);
    out.0
}

/// With progress reports.
pub fn watch(prefix: &str, from: Revision) -> Vec<u8> {
    let mut out = Writer::default();
    out.message(1, |create| {
        create.bytes(1, prefix);
        create.bytes(2, end_of(prefix));
        create.varint(3, from as i64);
        create.varint(4, 1);
    });
    out.0
}

#[derive(Default)]
pub struct Transaction(pub Writer);

impl Transaction {
    /// Revision 0 requires that the key is absent.
    pub fn require(&mut self, key: &str, revision: Revision) -> &mut Self {
        const MODIFIED: i64 = 2;
        self.0.message(1, |compare| {
            compare.varint(2, MODIFIED);
            compare.bytes(3, key);
            compare.varint(6, revision as i64);
        });
        self
    }

    pub fn put(&mut self, key: &str, value: impl AsRef<[u8]>) -> &mut Self {
        self.operation(2, key, Some(value.as_ref()))
    }

    pub fn delete(&mut self, key: &str) -> &mut Self {
        self.operation(3, key, None)
    }

    pub fn delete_all(&mut self, prefix: &str) -> &mut Self {
        self.operation(3, prefix, Some(end_of(prefix).as_bytes()))
    }

    fn operation(&mut self, kind: u32, key: &str, second: Option<&[u8]>) -> &mut Self {
        self.0.message(2, |operation| {
            operation.message(kind, |fields| {
                fields.bytes(1, key);
                second.into_iter().for_each(|bytes| fields.bytes(2, bytes));
            })
        });
        self
    }
}

pub struct Pair {
    pub key: String,
    pub modified: Revision,
    /// Absent in the event of a deletion.
    pub value: Option<Vec<u8>>,
}

fn number(field: Option<Wire>) -> wire::Result<u64> {
    field.map_or(Ok(0), Wire::varint)
}

fn bytes<'a>(field: Option<Wire<'a>>) -> wire::Result<&'a [u8]> {
    field.map_or(Ok(&[]), Wire::bytes)
}

fn pair(message: &[u8], is_deleted: bool) -> wire::Result<Pair> {
    let [key, _, modified, _, value] = wire::read_first(message)?;
    let (key, value) = (String::from_utf8_lossy(bytes(key)?).into(), bytes(value)?.to_vec());
    Ok(Pair { key, modified: number(modified)?, value: (!is_deleted).then_some(value) })
}

/// From any answer's header: etcd's present revision.
pub fn revision(answer: &[u8]) -> wire::Result<Revision> {
    let [header] = wire::read_first(answer)?;
    number(wire::read_first::<3>(bytes(header)?)?[2])
}

pub fn has_succeeded(transaction: &[u8]) -> wire::Result<bool> {
    Ok(number(wire::read_first::<2>(transaction)?[1])? != 0)
}

pub fn version(status: &[u8]) -> wire::Result<String> {
    wire::read_first::<2>(status)?[1].map_or(Ok(String::new()), Wire::text)
}

pub fn pairs(range: &[u8]) -> wire::Result<Vec<Pair>> {
    let mut all = Vec::new();
    wire::read(range, |field, payload| {
        all.extend((field == 2).then(|| pair(payload.bytes()?, false)).transpose()?);
        Ok(())
    })?;
    Ok(all)
}

pub enum Watched {
    Begun,
    /// With none, it says that nothing has changed up to the header's revision.
    Events(Vec<Pair>),
    Compacted,
    Cancelled,
}

pub fn watched(answer: &[u8]) -> wire::Result<Watched> {
    let ([_, _, created, cancelled, compacted], mut events) = (wire::read_first(answer)?, Vec::new());
    wire::read(answer, |field, payload| {
        if field == 11 {
            let [kind, content] = wire::read_first(payload.bytes()?)?;
            events.push(pair(bytes(content)?, number(kind)? == 1)?);
        }
        Ok(())
    })?;
    Ok(match (number(compacted)?, number(cancelled)?, number(created)?) {
        (1.., _, _) => Watched::Compacted,
        (_, 1.., _) => Watched::Cancelled,
        (_, _, 1..) => Watched::Begun,
        _ => Watched::Events(events),
    })
}
