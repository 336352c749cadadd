use std::fmt;
use std::str::FromStr;

const NANO: i128 = 1_000_000_000;
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An amount such as `250m` or `1Gi`, exact to a billionth. Sums saturate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'")]
pub struct QuantityError;

/// A quantity's text, taken apart.
struct Parts<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    notation: Notation,
    /// Of 1024 for the binary notation, else of ten.
    power: i64,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Result<Self, QuantityError> {
        let digits = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), digits);
        let (notation, power) = if text.is_empty() {
            return Err(QuantityError);
        } else if let Some(index) = DECIMAL.iter().position(|known| *known == suffix) {
            (Notation::Decimal, index as i64 * 3 - 9)
        } else if let Some(index) = BINARY.iter().position(|known| *known == suffix) {
            (Notation::Binary, index as i64)
        } else {
            let power = suffix.strip_prefix(['e', 'E']).and_then(|power| power.parse::<i32>().ok());
            (Notation::Exponent, power.ok_or(QuantityError)?.into())
        };
        Ok(Self { negative: text.starts_with('-'), whole: whole.trim_start_matches('0'), fraction, notation, power })
    }

    /// The magnitude in billionths, rounded up.
    fn nanos(&self) -> i128 {
        let binary = self.notation == Notation::Binary;
        // Binary factors multiply last, so keep nine more digits for them and round afterwards.
        let point = self.whole.len() as i64 + if binary { 18 } else { 9 + self.power };
        let mut digits = self.whole.bytes().chain(self.fraction.bytes()).map(|digit| i128::from(digit - b'0'));
        let written = (self.whole.len() + self.fraction.len()) as i64;
        let mut value = 0_i128;
        for _ in 0..point.clamp(0, written + 40) {
            value = value.saturating_mul(10).saturating_add(digits.next().unwrap_or(0));
        }
        value = value.saturating_add(digits.any(|digit| digit != 0).into());
        if !binary {
            return value;
        }
        (value.saturating_mul(1 << (10 * self.power)).saturating_add(NANO - 1) / NANO).min(i128::from(i64::MAX) * NANO)
    }

    /// Kubernetes keeps some spellings as they were typed, though they are not the shortest.
    fn is_kept(&self) -> bool {
        let digits = [self.whole, self.fraction].concat();
        if self.notation == Notation::Binary {
            let short = self.fraction.is_empty() && digits.len() as i64 + 3 * self.power < 15;
            return short && digits.parse::<u64>().is_ok_and(|number| number % 8 != 0);
        }
        let scale = self.power - self.fraction.len() as i64;
        !self.whole.is_empty() && digits.len() <= 18 && scale >= -9 && scale % 3 == 0 && !digits.ends_with("000")
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let parts = Parts::of(text)?;
        Ok(Self { nanos: if parts.negative { -parts.nanos() } else { parts.nanos() }, notation: parts.notation })
    }
}

impl Quantity {
    /// The spelling that the API stores.
    pub fn canonical(text: &str) -> Result<String, QuantityError> {
        if Parts::of(text)?.is_kept() { Ok(text.to_owned()) } else { Ok(text.parse::<Self>()?.to_string()) }
    }

    pub fn from_units(units: i64) -> Self {
        Self { nanos: i128::from(units) * NANO, notation: Notation::Decimal }
    }

    pub fn from_millis(millis: i64) -> Self {
        Self { nanos: i128::from(millis) * 1_000_000, notation: Notation::Decimal }
    }

    pub fn from_bytes(bytes: i64) -> Self {
        Self { notation: Notation::Binary, ..Self::from_units(bytes) }
    }

    /// Whole units, rounded away from zero.
    pub fn units(self) -> i64 {
        self.in_steps_of(NANO)
    }

    /// Thousandths, rounded away from zero.
    pub fn millis(self) -> i64 {
        self.in_steps_of(1_000_000)
    }

    fn in_steps_of(self, step: i128) -> i64 {
        (self.nanos / step + (self.nanos % step).signum()).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Rounds away from zero to a thousandth.
    pub fn rounded_to_millis(self) -> Self {
        let rest = self.nanos % 1_000_000;
        Self { nanos: (self.nanos - rest).saturating_add(rest.signum() * 1_000_000), ..self }
    }

    pub fn approximate(self) -> f64 {
        self.nanos as f64 / 1e9
    }

    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    pub fn is_whole(self) -> bool {
        self.nanos % NANO == 0
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.is_zero() {
            return out.write_str("0");
        }
        let reduce = |mut value: i128, base: i128, most: usize| {
            let mut steps = 0;
            while steps < most && value % base == 0 {
                (value, steps) = (value / base, steps + 1);
            }
            (value, steps)
        };
        if self.notation == Notation::Binary && self.is_whole() && self.nanos.unsigned_abs() >= 1024 * NANO as u128 {
            let (value, steps) = reduce(self.nanos / NANO, 1024, BINARY.len() - 1);
            return write!(out, "{value}{}", BINARY[steps]);
        }
        let exponent = self.notation == Notation::Exponent;
        let (value, steps) = reduce(self.nanos, 1000, if exponent { usize::MAX } else { DECIMAL.len() - 1 });
        match steps as i32 * 3 - 9 {
            power if exponent && power != 0 => write!(out, "{value}e{power}"),
            _ => write!(out, "{value}{}", DECIMAL[steps]),
        }
    }
}

impl std::ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let notation = if self.is_zero() { other.notation } else { self.notation };
        Self { nanos: self.nanos.saturating_add(other.nanos), notation }
    }
}

impl std::ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let notation = if self.is_zero() { other.notation } else { self.notation };
        Self { nanos: self.nanos.saturating_sub(other.nanos), notation }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    #[test]
    fn spellings_become_canonical() {
        let cases = "0.5=500m 1000m=1 1024Mi=1Gi 1.5Gi=1536Mi 0.1Ki=102400m 1000=1k 1e3=1e3 1.5e3=1500 10e5=1e6 \
                     0Mi=0 -0.25=-250m 1e-12=1e-9 128974848=128974848 1.500=1.500 9Ei=9223372036854775807";
        for (typed, stored) in cases.split(' ').filter_map(|case| case.split_once('=')) {
            assert_eq!(Quantity::canonical(typed).unwrap(), stored, "{typed}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "1K", "1 Gi", "1.2.3", "one", "1e", "1e99999999999", "1Mib"] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError), "{text}");
        }
    }

    #[test]
    fn printing_keeps_the_amount() {
        let mut random = StdRng::seed_from_u64(1);
        let suffixes = [&DECIMAL[..], &BINARY, &["e2", "E-4", "e400", "e-400"]].concat();
        for _ in 0..5000 {
            let (whole, fraction) = (random.random_range(-99999..99999), random.random_range(0..9999));
            let text = format!("{whole}.{fraction}{}", suffixes.choose(&mut random).unwrap());
            let amount: Quantity = text.parse().unwrap();
            assert_eq!(Quantity::canonical(&text).unwrap().parse(), Ok(amount), "{text}");
        }
    }
}
