//! The token with which an agent joins: `K10`, the pin of the server's authority, `::`, and a secret.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq)]
pub struct JoinToken {
    /// Absent in the short form, which is the secret alone.
    pub pin: Option<String>,
    pub secret: String,
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (pin, secret) = match text.strip_prefix("K10").and_then(|rest| rest.split_once("::")) {
            Some((pin, secret)) if pin.len() == 64 && pin.bytes().all(|byte| byte.is_ascii_hexdigit()) => (
                Some(pin.to_lowercase()),
                secret.strip_prefix("server:").or(secret.strip_prefix("node:")).unwrap_or(secret),
            ),
            None if !(text.starts_with("K10") && text.len() > 50) => (None, text),
            _ => return Err("the token is damaged; copy the whole of server/node-token from the server's data folder"),
        };
        let is_fit = (1..=1024).contains(&secret.len()) && !secret.contains(char::is_control);
        is_fit.then(|| Self { pin, secret: secret.into() }).ok_or("a token is one line of 1 to 1024 characters")
    }
}

impl fmt::Display for JoinToken {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.pin.iter().try_for_each(|pin| write!(out, "K10{pin}::"))?;
        out.write_str(&self.secret)
    }
}

#[test]
fn a_token_is_long_or_short_but_never_half() {
    let pin = "ab".repeat(32);
    let parts = |text: &str| text.parse::<JoinToken>().ok().map(|token| (token.pin.is_some(), token.secret));
    assert_eq!(parts(&format!("K10{pin}::server:s3\r\n")), Some((true, "s3".into())));
    assert_eq!(parts("plain::text"), Some((false, "plain::text".into())));
    for damaged in [format!("K10{pin}"), format!("K10{}::s", &pin[1..]), format!("K10{pin}::"), String::new()] {
        assert_eq!(parts(&damaged), None, "{damaged}");
    }
}
