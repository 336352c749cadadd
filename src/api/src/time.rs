//! Wall-clock time as the API writes it.

pub use jiff::{SignedDuration, Timestamp};

pub fn now() -> Timestamp {
    Timestamp::now()
}

pub fn format(time: Timestamp) -> String {
    format!("{time:.0}")
}

pub fn format_micro(time: Timestamp) -> String {
    format!("{time:.6}")
}

/// Parses RFC 3339 alone; `jiff` would accept more of ISO 8601 than Kubernetes does.
pub fn parse(text: &str) -> Option<Timestamp> {
    let bytes = text.as_bytes();
    let layout = bytes.len() >= 20 && bytes[4] == b'-' && bytes[10] == b'T' && bytes[13] == b':' && bytes[16] == b':';
    (layout && !text.ends_with([']', 'z'])).then(|| text.parse().ok()).flatten()
}

/// Adds seconds that may come from a user, stopping at the ends of time.
pub fn after(time: Timestamp, seconds: i64) -> Timestamp {
    let limit = if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX };
    time.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(limit)
}

/// Drops the fraction, as storing a time does.
pub fn whole_seconds(time: Timestamp) -> crate::meta::Time {
    crate::meta::Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// How long it is from `now` until `deadline`; zero once that has passed.
pub fn until(deadline: Timestamp, now: Timestamp) -> std::time::Duration {
    deadline.duration_since(now).try_into().unwrap_or_default()
}
