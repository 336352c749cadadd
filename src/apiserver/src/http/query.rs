use std::str::FromStr;

use coracle_api::{Cause, Status};

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    /// Empty when absent.
    pub fn text(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    /// Anything but `0` and `false` is true, as upstream has it.
    pub fn switch(&self, name: &str) -> Option<bool> {
        self.all(name).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.switch(name).unwrap_or(false)
    }

    /// As Go writes them: `32s`, `1m30s`. Zero counts as absent.
    pub fn duration(&self, name: &str) -> Result<Option<std::time::Duration>, Status> {
        let parsed = Some(self.text(name))
            .filter(|text| !matches!(*text, "" | "0"))
            .map(str::parse::<coracle_api::time::SignedDuration>)
            .transpose();
        let parsed =
            parsed.map_err(|_| Status::bad_request(format!("the parameter {name} must be a duration, such as 30s")))?;
        Ok(parsed.filter(|duration| duration.is_positive()).map(|duration| duration.unsigned_abs()))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Status> {
        let refusal = |_| {
            Status::bad_request(format!(
                "the parameter {name} must be a whole number in range, not {:?}",
                self.text(name)
            ))
        };
        Some(self.text(name)).filter(|text| !text.is_empty()).map(|text| text.parse().map_err(refusal)).transpose()
    }
}

/// Refuses a parameter of `options`, which is a kind such as `ListOptions`.
pub fn invalid_option(options: &str, field: &str, reason: &'static str, message: impl Into<String>) -> Status {
    Status::invalid("meta.k8s.io", options, "", &[Cause { reason, field: field.into(), message: message.into() }])
}
