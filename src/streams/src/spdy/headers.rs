//! Header blocks. Those of one direction of a connection are one zlib stream, flushed after each.

use std::collections::HashMap;

use flate2::{Decompress, FlushDecompress};

use super::dictionary;

const MAX_BLOCK: usize = 16 << 10;
/// Deflate with a window of 32 KiB and a preset dictionary.
const ZLIB_HEADER: [u8; 2] = [0x78, 0xbb];
const HAS_DICTIONARY: u8 = 0x20;

/// Names are in lower case.
pub type Headers = HashMap<String, String>;

/// A deflate block that holds `content` as it is.
fn stored(content: &[u8]) -> Vec<u8> {
    let length = content.len() as u16;
    [&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), content].concat()
}

#[derive(Default)]
pub struct Encoder {
    has_begun: bool,
}

impl Encoder {
    /// Replies carry a few bytes, so they are not worth a compressor's memory.
    pub fn encode(&mut self, headers: &[(&str, &str)]) -> Vec<u8> {
        let mut plain = (headers.len() as u32).to_be_bytes().to_vec();
        for text in headers.iter().flat_map(|(name, value)| [name, value]) {
            plain.extend((text.len() as u32).to_be_bytes().into_iter().chain(text.bytes()));
        }
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let start = if is_first { [&ZLIB_HEADER[..], &dictionary::ID].concat() } else { Vec::new() };
        [start, stored(&plain), stored(&[])].concat()
    }
}

#[derive(Default)]
pub struct Decoder(Option<Decompress>);

impl Decoder {
    pub fn decode(&mut self, mut block: &[u8]) -> Option<Headers> {
        if self.0.is_none() {
            let ([_, flags], rest) = block.split_first_chunk()?;
            block = if flags & HAS_DICTIONARY == 0 { rest } else { rest.strip_prefix(&dictionary::ID)? };
            // flate2's Rust backend takes no dictionary. Inflating it first leaves it in the window all the same.
            inflate(self.0.insert(Decompress::new(false)), &stored(&dictionary::bytes()))?;
        }
        let plain = inflate(self.0.as_mut()?, block)?;
        let mut rest = &plain[..];
        (0..number(&mut rest)?).map(|_| Some((text(&mut rest)?.to_lowercase(), text(&mut rest)?))).collect()
    }
}

fn inflate(stream: &mut Decompress, compressed: &[u8]) -> Option<Vec<u8>> {
    let (mut plain, before) = (Vec::with_capacity(MAX_BLOCK), stream.total_in());
    stream.decompress_vec(compressed, &mut plain, FlushDecompress::Sync).ok()?;
    (stream.total_in() - before == compressed.len() as u64 && plain.len() < MAX_BLOCK).then_some(plain)
}

fn number(bytes: &mut &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize)
}

fn text(bytes: &mut &[u8]) -> Option<String> {
    let length = number(bytes)?;
    Some(String::from_utf8_lossy(bytes.split_off(..length)?).into_owned())
}
