use std::cmp::Ordering;

use super::Answer;
use crate::{Budget, Val};

#[derive(Debug)]
pub struct Version {
    numbers: [i64; 3],
    /// Numbers come before words, as `Ok` does before `Err`.
    prerelease: Vec<Result<i64, String>>,
}

impl Version {
    /// `lenient` allows a leading `v`, leading zeros and missing numbers.
    pub fn parse(text: &str, lenient: bool) -> Option<Self> {
        const MAX_LENGTH: usize = 1024;
        let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        let number = |part: &str, padded: bool| {
            part.parse::<i64>().ok().filter(|it| is_digits(part) && (padded || it.to_string() == part))
        };
        let is_word =
            |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let text = text.strip_prefix('v').filter(|_| lenient).unwrap_or(text);
        let (rest, build) = text.split_once('+').unwrap_or((text, "0"));
        let (numbers, prerelease) = rest.split_once('-').map_or((rest, None), |(numbers, rest)| (numbers, Some(rest)));
        let mut numbers = numbers.split('.').map(|part| number(part, lenient)).collect::<Option<Vec<_>>>()?;
        if lenient && numbers.len() < 3 {
            numbers.resize(3, 0);
        }
        let identifier = |part: &str| {
            if is_digits(part) { number(part, false).map(Ok) } else { is_word(part).then(|| Err(part.into())) }
        };
        let prerelease =
            prerelease.into_iter().flat_map(|all| all.split('.')).map(identifier).collect::<Option<_>>()?;
        (text.len() <= MAX_LENGTH && build.split('.').all(is_word))
            .then_some(Self { numbers: numbers.try_into().ok()?, prerelease })
    }

    pub fn precedence(&self, other: &Self) -> Ordering {
        (self.numbers, self.prerelease.is_empty(), &self.prerelease).cmp(&(
            other.numbers,
            other.prerelease.is_empty(),
            &other.prerelease,
        ))
    }
}

pub fn call<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Answer<'a> {
    let parse = |text: &str| Version::parse(text, matches!(arguments, [_, Val::Bool(true)]));
    Ok(Some(match (name, arguments) {
        ("isSemver", [Val::Str(text), ..]) => Val::Bool(parse(text).is_some()),
        ("semver", [Val::Str(text), ..]) => {
            Val::Semver(parse(text).ok_or("the text is not a semantic version")?.into())
        }
        ("major", [Val::Semver(version)]) => Val::Int(version.numbers[0]),
        ("minor", [Val::Semver(version)]) => Val::Int(version.numbers[1]),
        ("patch", [Val::Semver(version)]) => Val::Int(version.numbers[2]),
        (_, [a @ Val::Semver(_), b]) => return Ok(super::compare(name, a, b)),
        _ => return Ok(None),
    }))
}
