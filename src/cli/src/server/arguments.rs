//! Settings that are passed to a component as `name=value`, under upstream's flag names.

use anyhow::{Context, bail, ensure};

pub struct Given<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Given<'a> {
    pub fn new(arguments: &'a [String], names: &[&str]) -> anyhow::Result<Self> {
        let split = |argument: &'a String| {
            let argument = argument.trim_start_matches('-');
            let (name, value) = argument.split_once('=').unzip();
            let name = name.unwrap_or(argument);
            ensure!(
                names.contains(&name),
                "Coracle has no setting {name:?}; remove it, or use one of {}",
                names.join(", ")
            );
            let bare_switch = (name.starts_with("enable-") || name.ends_with("-default")).then_some("true");
            Ok((name, value.or(bare_switch).with_context(|| format!("{name} needs a value: write {name}=VALUE"))?))
        };
        arguments.iter().map(split).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(own, value)| *own == name && !value.is_empty()).map(|(_, value)| *value)
    }

    pub fn text(&self, name: &'static str) -> Option<String> {
        self.all(name).last().map(String::from)
    }

    pub fn list(&self, name: &'static str) -> Option<Vec<String>> {
        let items: Vec<_> = self.all(name).flat_map(|value| value.split(',')).map(String::from).collect();
        (!items.is_empty()).then_some(items)
    }

    pub fn parsed<T>(
        &self,
        name: &'static str,
        form: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> anyhow::Result<Option<T>> {
        let value = self.all(name).last();
        value.map(|value| parse(value).with_context(|| format!("{name} must be {form}, not {value:?}"))).transpose()
    }

    pub fn switch(&self, name: &'static str) -> anyhow::Result<Option<bool>> {
        self.parsed(name, "true or false", |value| value.to_lowercase().parse().ok())
    }

    pub fn number(&self, name: &'static str) -> anyhow::Result<Option<u32>> {
        self.parsed(name, "a whole number up to 100000000", |value| {
            value.parse().ok().filter(|number| *number <= 100_000_000)
        })
    }

    pub fn file<T>(&self, name: &'static str, parse: fn(&[u8]) -> anyhow::Result<T>) -> anyhow::Result<Option<T>> {
        let read = |path: &str| parse(&std::fs::read(path)?);
        self.text(name).map(|path| read(&path).with_context(|| format!("{name} {path}"))).transpose()
    }

    /// Refuses the settings that begin with `prefix`, since they would do nothing without `needed`.
    pub fn refuse_without(&self, prefix: &str, needed: &str) -> anyhow::Result<()> {
        match self.0.iter().find(|(name, value)| name.starts_with(prefix) && !value.is_empty()) {
            Some((name, _)) => bail!("{name} has no effect without {needed}; give that too, or remove it"),
            None => Ok(()),
        }
    }
}

pub fn seconds(text: &str) -> Option<i64> {
    text.parse::<coracle_api::time::SignedDuration>().ok().map(|duration| duration.as_secs())
}
