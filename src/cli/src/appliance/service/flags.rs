//! Lays new flags over earlier ones.

/// A flag with its value, as it was written.
struct Flag<'a> {
    /// Its long name; for one such as `--kubelet-arg`, also the name of the setting.
    identity: (String, &'a str),
    words: &'a [String],
}

fn split<'a>(command: &clap::Command, mut words: &'a [String]) -> Vec<Flag<'a>> {
    let mut flags = Vec::new();
    while let [first, rest @ ..] = words {
        let (name, attached) = match first.strip_prefix("--") {
            Some(long) => long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value))),
            None => (first.get(1..2).unwrap_or(first), first.get(2..).filter(|value| !value.is_empty())),
        };
        let known = command.get_arguments().find(|it| it.get_long() == Some(name) || name.chars().eq(it.get_short()));
        let takes_hyphens = known.is_some_and(clap::Arg::is_allow_hyphen_values_set);
        let next = rest.first().filter(|next| attached.is_none() && (takes_hyphens || !next.starts_with('-')));
        let name = known.and_then(clap::Arg::get_long).unwrap_or(name);
        let value = attached.or(next.map(String::as_str)).filter(|_| name.ends_with("-arg")).unwrap_or_default();
        let setting = value.trim_start_matches('-').split('=').next().unwrap_or_default();
        let (own, later) = words.split_at(1 + usize::from(next.is_some()));
        flags.push(Flag { identity: (name.to_owned(), setting), words: own });
        words = later;
    }
    flags
}

/// A flag that is given again replaces all its earlier values. Giving the same flags again changes nothing.
pub fn merged(command: &clap::Command, earlier: &[String], given: &[String]) -> Vec<String> {
    let (earlier_flags, given_flags) = (split(command, earlier), split(command, given));
    let (replaced, kept): (Vec<_>, Vec<_>) =
        earlier_flags.iter().partition(|flag| given_flags.iter().any(|new| new.identity == flag.identity));
    if replaced.iter().flat_map(|flag| flag.words).eq(given) {
        return earlier.to_vec();
    }
    kept.iter().flat_map(|flag| flag.words).chain(given).cloned().collect()
}

#[test]
fn only_flags_that_are_given_again_are_replaced() {
    let command = <crate::server::Options as clap::CommandFactory>::command();
    let words = |text: &str| Vec::from_iter(text.split_whitespace().map(String::from));
    for (earlier, given, expected) in [
        ("--debug --tls-san a", "", "--debug --tls-san a"),
        ("--debug --tls-san a", "--debug", "--debug --tls-san a"),
        ("--tls-san a --debug --tls-san=b", "--tls-san c", "--debug --tls-san c"),
        ("-d /a --debug", "--data-dir=/b", "--debug --data-dir=/b"),
        ("--data-dir /a", "-d/b", "-d/b"),
        ("--kubelet-arg --a=1 --kubelet-arg=b=2", "--kubelet-arg a=3", "--kubelet-arg=b=2 --kubelet-arg a=3"),
    ] {
        assert_eq!(super::flags::merged(&command, &words(earlier), &words(given)), words(expected));
    }
}
