//! The formats of strings that schemas and CEL's `format` library name.

use std::net::{IpAddr, Ipv6Addr};

use coracle_api::names::{self, Problem};
use coracle_api::time::{self, SignedDuration, Timestamp};

use crate::functions::url::Url;

fn matches(pattern: &str, text: &str) -> bool {
    crate::pattern::compile(pattern, |_| Ok(())).is_ok_and(|it| it.regex.is_match(text))
}

pub fn date(text: &str) -> Option<Timestamp> {
    time::parse(&format!("{text}T00:00:00Z")).filter(|_| text.len() == 10)
}

pub fn date_time(text: &str) -> Option<Timestamp> {
    time::parse(&text.to_uppercase())
}

fn sum_of_spans(text: &str, unit: impl Fn(&str) -> Option<f64>) -> Option<SignedDuration> {
    let is_figure = |next: char| next.is_ascii_digit() || next == '.';
    let (mut rest, mut nanoseconds) = (text.strip_prefix(['-', '+']).unwrap_or(text), 0_i64);
    while rest != "0" || rest.len() + 1 < text.len() {
        let (number, after) = rest.split_at(rest.find(|next| !is_figure(next))?);
        let (name, after) = after.split_at(after.find(is_figure).unwrap_or(after.len()));
        let span = (number.parse::<f64>().ok()? * unit(name)?).round();
        nanoseconds = nanoseconds.checked_add(i64::try_from(span as i128).ok()?)?;
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    Some(SignedDuration::from_nanos(if text.starts_with('-') { -nanoseconds } else { nanoseconds }))
}

fn short_unit(name: &str) -> Option<f64> {
    let units =
        [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("μs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 6e10), ("h", 3.6e12)];
    units.into_iter().find(|(own, _)| *own == name).map(|(_, nanoseconds)| nanoseconds)
}

/// As Go writes them: `1h30m`.
pub fn duration(text: &str) -> Option<SignedDuration> {
    sum_of_spans(text, short_unit)
}

/// Also `3 days`.
pub fn lenient_duration(text: &str) -> Option<SignedDuration> {
    const DAY: f64 = 8.64e13;
    sum_of_spans(text, |name| {
        let words = [
            ("nano", 1.0),
            ("micro", 1e3),
            ("milli", 1e6),
            ("sec", 1e9),
            ("min", 6e10),
            ("hour", 3.6e12),
            ("hr", 3.6e12),
            ("day", DAY),
            ("week", 7.0 * DAY),
            ("wk", 7.0 * DAY),
        ];
        match name.trim().to_lowercase().as_str() {
            "d" => Some(DAY),
            "w" => Some(7.0 * DAY),
            name => {
                short_unit(name).or(words.into_iter().find(|(word, _)| name.starts_with(word)).map(|(_, span)| span))
            }
        }
    })
}

/// Leading zeros are allowed.
fn is_ipv4(text: &str) -> bool {
    let is_octet = |part: &str| !part.starts_with('+') && part.parse::<u8>().is_ok();
    text.split('.').map(is_octet).eq([true; 4]) || (text.contains('.') && text.parse::<IpAddr>().is_ok())
}

fn is_hostname(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.chars().all(|next| next.is_alphanumeric() || next == '-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    let is_top_level = |last: &str| last.len() > 1 && last.chars().all(char::is_alphabetic);
    text.len() < 256
        && text.split('.').all(is_label)
        && text.rsplit_once('.').is_none_or(|(_, last)| is_top_level(last))
}

fn is_uuid(text: &str, version: &str, variant: &str) -> bool {
    matches(&format!("(?i)^h{{8}}-?h{{4}}-?{version}h{{3}}-?{variant}h{{3}}-?h{{12}}$").replace('h', "[0-9a-f]"), text)
}

/// The digits, with ten for an `X`, if there is nothing else but spaces and dashes.
fn digits(text: &str) -> Vec<u32> {
    let digit = |next: char| if next == 'X' { Some(10) } else { next.to_digit(10) };
    text.chars().filter(|next| !matches!(next, ' ' | '-')).map(digit).collect::<Option<_>>().unwrap_or_default()
}

fn is_isbn(text: &str, length: usize) -> bool {
    let digits = digits(text);
    let sum = |weight: fn(u32) -> u32| digits.iter().zip(0..).map(|(digit, place)| digit * weight(place)).sum::<u32>();
    digits.len() == length
        && if length == 10 { sum(|place| place + 1) % 11 == 0 } else { sum(|place| 1 + place % 2 * 2) % 10 == 0 }
}

fn is_card_number(text: &str) -> bool {
    let digits = digits(text);
    let luhn = |(digit, place): (&u32, u32)| if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit };
    (13..=16).contains(&digits.len()) && digits.iter().rev().zip(0..).map(luhn).sum::<u32>() % 10 == 0
}

/// Whether `text` has a schema's `format`. Formats that Kubernetes does not know allow anything.
pub fn fits(format: &str, text: &str) -> bool {
    match format.replace('-', "").as_str() {
        "bsonobjectid" => text.len() == 24 && text.bytes().all(|byte| byte.is_ascii_hexdigit()),
        "uri" => Url::parse(text).is_some(),
        "email" => matches(r#"^([^<>]*<)?([^\s@<>(),;:"]+|"[^"]*")@[^\s@<>(),;"]+>?$"#, text),
        "hostname" => is_hostname(text),
        "ipv4" => is_ipv4(text),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => text.split_once('/').is_some_and(|(address, bits)| {
            let most = if address.contains(':') {
                address.parse::<Ipv6Addr>().ok().map(|_| 128)
            } else {
                is_ipv4(address).then_some(32)
            };
            bits.parse::<u8>().ok().zip(most).is_some_and(|(bits, most)| bits <= most)
        }),
        "mac" => matches(
            &r"(?i)^(hh([:-]hh){5}(([:-]hh){2}|([:-]hh){14})?|h{4}(\.h{4}){2}(\.h{4}|(\.h{4}){7})?)$"
                .replace('h', "[0-9a-f]"),
            text,
        ),
        "uuid" => is_uuid(text, "h", "h"),
        "uuid3" => is_uuid(text, "3", "h"),
        "uuid4" => is_uuid(text, "4", "[89ab]"),
        "uuid5" => is_uuid(text, "5", "[89ab]"),
        "isbn" => is_isbn(text, 10) || is_isbn(text, 13),
        "isbn10" => is_isbn(text, 10),
        "isbn13" => is_isbn(text, 13),
        "creditcard" => is_card_number(text),
        "ssn" => matches(r"^\d{3}[- ]\d{2}[- ]\d{4}$", text),
        "hexcolor" => matches("^#?([0-9a-fA-F]{3}){1,2}$", text),
        "rgbcolor" => text
            .strip_prefix("rgb(")
            .and_then(|rest| rest.strip_suffix(')'))
            .is_some_and(|parts| parts.split(',').map(|part| part.trim().parse::<u8>().is_ok()).eq([true; 3])),
        "byte" => !text.is_empty() && coracle_api::codec::decode_base64(text).is_some(),
        "date" => date(text).is_some(),
        "datetime" => date_time(text).is_some(),
        "duration" => lenient_duration(text).is_some(),
        "k8sshortname" => names::dns_label(text).is_none(),
        "k8slongname" => names::dns_subdomain(text).is_none(),
        _ => true,
    }
}

/// What is wrong with `text` by one of CEL's named formats. The outer `None` means that there is no such format.
pub(crate) fn problem(name: &str, text: &str) -> Option<Problem> {
    let (name, text) = match name.strip_suffix("Prefix").filter(|name| name.starts_with("dns")) {
        Some(name) => (name, &*names::as_prefix(text)),
        None => (name, text),
    };
    Some(match name {
        "dns1123Label" => names::dns_label(text),
        "dns1123Subdomain" => names::dns_subdomain(text),
        "dns1035Label" => names::dns_1035_label(text),
        "qualifiedName" => names::qualified_name(text),
        "labelValue" => names::label_value(text),
        "uri" | "uuid" | "byte" | "date" | "datetime" => (!fits(name, text)).then(|| format!("invalid {name}")),
        _ => return None,
    })
}
