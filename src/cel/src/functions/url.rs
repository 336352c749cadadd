//! URLs as Go reads them: nothing is normalised, and an absolute path will do.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::Answer;
use crate::{Budget, Val};

const ESCAPED_IN_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

#[derive(Default)]
pub struct Url<'a> {
    scheme: &'a str,
    host: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let whole = text.split('#').next().filter(|_| !text.contains(|next: char| next.is_ascii_control()))?;
        let (rest, query) = whole.split_once('?').unwrap_or((whole, ""));
        let is_escape =
            |after: &str| after.get(..2).is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
        if !rest.split('%').skip(1).all(is_escape) {
            return None;
        } else if rest.starts_with('/') {
            return Some(Self { path: rest, query, ..Self::default() });
        }
        let (scheme, rest) = rest.split_once(':')?;
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", if rest.starts_with('/') { rest } else { "" }),
        };
        let url = Self { scheme, host: authority.rsplit('@').next()?, path, query };
        let is_sound = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
            && !url.host.contains([' ', '\\', '^', '`', '{', '|', '}'])
            && url.name_and_port().1.bytes().all(|byte| byte.is_ascii_digit());
        is_sound.then_some(url)
    }

    fn name_and_port(&self) -> (&str, &str) {
        let (name, port) = self.host.rsplit_once(':').filter(|_| !self.host.ends_with(']')).unwrap_or((self.host, ""));
        (name.trim_matches(['[', ']']), port)
    }

    fn parameters<'v>(&self) -> Val<'v> {
        let decoded = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        let mut all = BTreeMap::<_, Vec<Val>>::new();
        for pair in self.query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            all.entry(decoded(name)).or_default().push(decoded(value).into());
        }
        Val::Map(all.into_iter().map(|(name, values)| (name.into(), Val::List(values.into()))).collect())
    }
}

pub fn call<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Answer<'a> {
    let url = match (name, arguments) {
        ("isURL", [Val::Str(text)]) => return Ok(Some(Val::Bool(Url::parse(text).is_some()))),
        ("url", [Val::Str(text)]) => {
            Url::parse(text).ok_or("URL parse error during conversion from string")?;
            return Ok(Some(Val::Url((**text).into())));
        }
        (_, [Val::Url(text)]) => Url::parse(text).unwrap_or_default(),
        _ => return Ok(None),
    };
    Ok(Some(match name {
        "getScheme" => url.scheme.to_lowercase().into(),
        "getHost" => url.host.to_owned().into(),
        "getHostname" => url.name_and_port().0.to_owned().into(),
        "getPort" => url.name_and_port().1.to_owned().into(),
        "getEscapedPath" => utf8_percent_encode(url.path, ESCAPED_IN_PATH).to_string().into(),
        "getQuery" => url.parameters(),
        _ => return Ok(None),
    }))
}
