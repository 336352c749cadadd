use super::Answer;
use crate::{Budget, Val, formats};

pub fn call<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Answer<'a> {
    let [value] = arguments else { return Ok(None) };
    let converted = match (name, value) {
        ("int", Val::Int(_))
        | ("uint", Val::Uint(_))
        | ("bool", Val::Bool(_))
        | ("bytes", Val::Bytes(_))
        | ("duration", Val::Duration(_))
        | ("timestamp", Val::Timestamp(_)) => Some(value.clone()),
        ("int", Val::Uint(number)) => i64::try_from(*number).ok().map(Val::Int),
        ("int", Val::Double(number)) => i64::try_from(*number as i128).ok().filter(|_| !number.is_nan()).map(Val::Int),
        ("int", Val::Str(text)) => text.parse().ok().map(Val::Int),
        ("int", Val::Timestamp(time)) => Some(Val::Int(time.as_second())),
        ("int", Val::Duration(span)) => i64::try_from(span.as_nanos()).ok().map(Val::Int),
        ("uint", Val::Int(number)) => u64::try_from(*number).ok().map(Val::Uint),
        ("uint", Val::Double(number)) => u64::try_from(*number as i128).ok().filter(|_| *number >= 0.0).map(Val::Uint),
        ("uint", Val::Str(text)) => text.parse().ok().map(Val::Uint),
        ("double", Val::Str(text)) => text.parse().ok().map(Val::Double),
        ("double", _) => value.as_double().map(Val::Double),
        ("bool", Val::Str(text)) => match &**text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(Val::Bool(true)),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(Val::Bool(false)),
            _ => None,
        },
        ("bytes", Val::Str(text)) => Some(Val::Bytes(text.as_bytes().into())),
        ("string", _) => text_of(value).map(Val::from),
        ("duration", Val::Str(text)) => formats::duration(text).map(Val::Duration),
        ("timestamp", Val::Str(text)) => coracle_api::time::parse(text).map(Val::Timestamp),
        ("timestamp", Val::Int(seconds)) => jiff::Timestamp::from_second(*seconds).ok().map(Val::Timestamp),
        ("value", Val::Optional(None)) => return Err("optional.none() dereference".into()),
        _ => return Ok(None),
    };
    converted.map(Some).ok_or_else(|| format!("type conversion error from '{}' to '{name}'", value.type_name()))
}

pub fn text_of(value: &Val) -> Option<String> {
    Some(match value {
        Val::Str(text) => text.to_string(),
        Val::Bool(flag) => flag.to_string(),
        Val::Int(number) => number.to_string(),
        Val::Uint(number) => number.to_string(),
        Val::Double(number) => number.to_string(),
        Val::Bytes(bytes) => str::from_utf8(bytes).ok()?.to_owned(),
        Val::Duration(span) => format!("{}s", span.as_secs_f64()),
        Val::Timestamp(time) => time.to_string(),
        Val::Ip(address) => address.to_string(),
        Val::Cidr(range) => range.to_string(),
        _ => return None,
    })
}
