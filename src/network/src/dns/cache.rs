//! Answers from outside, kept for a short while.

use std::collections::HashMap;

use hickory_proto::op::{Message, ResponseCode};
use parking_lot::Mutex;
use tokio::time::Instant;

const MAX_ENTRIES: usize = 1024;
const MAX_ANSWER_BYTES: usize = 1500;
const MAX_SECONDS: u32 = 30;

struct Entry {
    answer: Box<[u8]>,
    stored: Instant,
    seconds: u32,
}

/// By all of a query but its id, so that an answer is reused only for the same flags, options and spelling.
#[derive(Default)]
pub struct Cache(Mutex<HashMap<Box<[u8]>, Entry>>);

impl Entry {
    fn seconds_left(&self) -> Option<u32> {
        self.seconds.checked_sub(self.stored.elapsed().as_secs().try_into().ok()?).filter(|left| *left > 0)
    }
}

impl Cache {
    pub fn get(&self, query: &[u8]) -> Option<Vec<u8>> {
        let (id, rest) = query.split_first_chunk()?;
        let (mut answer, left) = {
            let entries = self.0.lock();
            let entry = entries.get(rest)?;
            (Message::from_vec(&entry.answer).ok()?, entry.seconds_left()?)
        };
        answer.metadata.id = u16::from_be_bytes(*id);
        [&mut answer.answers, &mut answer.authorities, &mut answer.additionals]
            .into_iter()
            .flatten()
            .for_each(|it| it.ttl = left);
        answer.to_vec().ok()
    }

    /// Keeps an answer for as long as its shortest record allows. One without records says nothing of how long it holds.
    pub fn put(&self, query: &[u8], answer: &[u8]) -> Option<()> {
        let message = Message::from_vec(answer).ok().filter(|_| query.len() + answer.len() <= MAX_ANSWER_BYTES)?;
        let is_final = matches!(message.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain);
        let records = message.answers.iter().chain(&message.authorities).chain(&message.additionals);
        let seconds = records.map(|record| record.ttl).min().filter(|_| is_final && !message.metadata.truncation)?;
        let mut entries = self.0.lock();
        if entries.len() >= MAX_ENTRIES {
            let mut is_kept = false;
            entries.retain(|_, entry| {
                is_kept = !is_kept;
                is_kept && entry.seconds_left().is_some()
            });
        }
        entries.insert(
            query.get(2..)?.into(),
            Entry { answer: answer.into(), stored: Instant::now(), seconds: seconds.min(MAX_SECONDS) },
        );
        Some(())
    }
}
