//! PEM, read as Kubernetes reads it: text between blocks and malformed blocks are skipped.

use base64::prelude::*;
use x509_parser::prelude::{FromDer, X509Certificate};

pub struct Block<'a> {
    pub label: &'a str,
    pub has_headers: bool,
    pub der: Vec<u8>,
}

pub fn blocks(text: &str) -> Vec<Block<'_>> {
    let (mut blocks, mut open) = (Vec::new(), None);
    for line in text.lines().map(str::trim_end) {
        let marker = |word: &str| line.strip_prefix(word)?.strip_suffix("-----");
        if let Some(label) = marker("-----BEGIN ") {
            open = Some((label, false, String::new()));
        } else if let Some(closed) = marker("-----END ") {
            let whole = open.take().filter(|(label, ..)| *label == closed);
            blocks.extend(whole.and_then(|(label, has_headers, body)| {
                Some(Block { label, has_headers, der: BASE64_STANDARD.decode(body).ok()? })
            }));
        } else if let Some((_, has_headers, body)) = &mut open {
            if body.is_empty() && line.contains(':') {
                *has_headers = true;
            } else {
                body.extend(line.split_ascii_whitespace());
            }
        }
    }
    blocks
}

impl Block<'_> {
    /// An error completes the words "entry N".
    pub fn certificate(&self) -> Result<X509Certificate<'_>, String> {
        match X509Certificate::from_der(&self.der) {
            _ if self.label != "CERTIFICATE" => Err(format!("has bad block type: {}", self.label)),
            _ if self.has_headers => Err("has PEM block headers".into()),
            Ok(([], certificate)) => Ok(certificate),
            _ => Err("does not parse as X.509".into()),
        }
    }
}
