//! Numbered channels over WebSocket. A message starts with its channel: a byte, or a digit before base64 text.

use base64::prelude::*;
use bytes::Bytes;

pub fn encode(channel: u8, payload: &[u8], base64: bool) -> Bytes {
    match base64 {
        true => [&[b'0'.wrapping_add(channel)], BASE64_STANDARD.encode(payload).as_bytes()].concat().into(),
        false => [&[channel], payload].concat().into(),
    }
}

pub fn decode(message: &Bytes, base64: bool) -> Option<(u8, Bytes)> {
    let (channel, payload) = message.split_first()?;
    match base64 {
        true => Some((channel.checked_sub(b'0')?, BASE64_STANDARD.decode(payload).ok()?.into())),
        false => Some((*channel, message.slice(1..))),
    }
}
