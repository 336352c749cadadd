//! A server's options, from its command line, its configuration files and its environment, which win in that order.

mod file;
mod foreign;
mod kubelet_file;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use file::Entry;
use foreign::Findings;

use super::Options;

const DEFAULT_FILE: &str = "/etc/coracle/config.yaml";

/// The flags of `coracle server`, for help and completions. [`load`] reads them.
pub struct Flags;

impl FromArgMatches for Flags {
    fn from_arg_matches(_: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self)
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        let foreign = foreign::rows("server").into_iter().map(|row| {
            let flag = Arg::new(row.name).long(row.name).hide(true);
            if row.is_switch() { switch(flag) } else { flag.action(ArgAction::Append).allow_hyphen_values(true) }
        });
        let is_switch = |flag: &Arg| matches!(flag.get_action(), ArgAction::SetTrue);
        let own = Options::augment_args(command)
            .mut_args(|flag| if is_switch(&flag) { switch(flag).default_value("false") } else { flag });
        own.args(foreign).about("Run a cluster on this machine").args_override_self(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// As in k3s, `--debug=false` can overrule a file.
pub fn switch(flag: Arg) -> Arg {
    let flag = flag.action(ArgAction::Set).value_parser(BoolishValueParser::new()).value_name("BOOL");
    flag.num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .hide_default_value(true)
        .hide_possible_values(true)
}

fn command() -> Command {
    Flags::augment_args(Command::new("coracle server")).no_binary_name(true)
}

/// Only what is wrong, without clap's usage.
fn parse(command: &mut Command, words: &[OsString]) -> anyhow::Result<ArgMatches> {
    command.try_get_matches_from_mut(words).map_err(|error| {
        let text = error.render().to_string();
        let lines =
            text.lines().map(str::trim).take_while(|line| !line.starts_with(['U', 'F'])).filter(|it| !it.is_empty());
        anyhow!(Vec::from_iter(lines).join(" ").trim_start_matches("error: ").to_owned())
    })
}

/// The options that `coracle server ARGUMENTS` has.
pub fn load(arguments: Vec<OsString>) -> anyhow::Result<Options> {
    let (command, mut findings) = (&mut command(), Findings::default());
    let given = parse(command, &arguments)?;
    let entries = match given.get_one::<PathBuf>("config") {
        // A dev cluster takes nothing from the machine's own server.
        _ if given.get_flag("listen_on_stdin") && !arguments.iter().any(names_a_file) => Vec::new(),
        Some(named) => file::read(named, true)?,
        None => file::read(DEFAULT_FILE.as_ref(), false)?,
    };
    let words = [flags_of(entries, command, &mut findings)?, arguments].concat();
    let matches = parse(command, &words)?;
    for row in foreign::rows("server") {
        let values = match row.is_switch() {
            true => Vec::from_iter(matches.get_one::<bool>(row.name).map(bool::to_string)),
            false => matches.get_many::<String>(row.name).into_iter().flatten().cloned().collect(),
        };
        values.iter().try_for_each(|value| row.judge(&format!("--{}", row.name), value, &mut findings))?;
    }

    let first = Options::from_arg_matches(&matches)?;
    let kubelet = kubelet_file::expand(&first.node.kubelet_arg, &first.data_dir.join("agent/etc/kubelet.conf.d"))?;
    let kubelet = foreign::sift("kubelet-arg", &kubelet, &mut findings)?;
    let api = foreign::sift("kube-apiserver-arg", &first.kube_apiserver_arg, &mut findings)?;
    let controllers = &first.control.kube_controller_manager_arg;
    let controllers = foreign::sift("kube-controller-manager-arg", controllers, &mut findings)?;
    // k3s users often give a value both ways.
    let implied = findings.flags.into_iter().map(OsString::from).filter(|flag| !words.contains(flag));
    let mut options =
        Options::from_arg_matches(&parse(command, &Vec::from_iter(words.iter().cloned().chain(implied)))?)?;
    (options.node.kubelet_arg, options.kube_apiserver_arg) = (kubelet, api);
    (options.control.kube_controller_manager_arg, options.notes) = (controllers, findings.notes);
    options.data_dir = std::path::absolute(&options.data_dir)?;
    Ok(options)
}

fn names_a_file(argument: &OsString) -> bool {
    ["--config", "-c"].iter().any(|flag| argument.as_encoded_bytes().starts_with(flag.as_bytes()))
}

fn names(flag: &Arg) -> impl Iterator<Item = &str> {
    flag.get_long().into_iter().chain(flag.get_all_aliases().into_iter().flatten())
}

/// A later entry replaces an earlier one of its key, unless it appends.
fn flags_of(entries: Vec<Entry>, command: &mut Command, findings: &mut Findings) -> anyhow::Result<Vec<OsString>> {
    let mut merged = Vec::<(String, Entry)>::new();
    for mut entry in entries {
        let is_named = |flag: &&Arg| {
            names(flag).any(|name| name == entry.key) || flag.get_short().is_some_and(|it| it.to_string() == entry.key)
        };
        let Some(flag) = command.get_arguments().filter(|flag| flag.get_id() != "help").find(is_named) else {
            let known = command.get_arguments().flat_map(names);
            let nearest = known.min_by_key(|name| strsim::damerau_levenshtein(name, &entry.key.to_lowercase()));
            let (origin, key, nearest) = (&entry.origin, &entry.key, nearest.unwrap_or_default());
            findings
                .notes
                .push(format!("{origin}: the key {key:?} is unknown and has no effect; the nearest is {nearest:?}"));
            continue;
        };
        let (long, is_list) =
            (flag.get_long().unwrap_or_default().to_owned(), matches!(flag.get_action(), ArgAction::Append));
        ensure!(long != "config", "{}: a file cannot name another; put that one among the drop-ins", entry.origin);
        ensure!(is_list || entry.values.len() <= 1, "{}: {long} takes one value, not a list", entry.origin);
        if let Some(index) = merged.iter().position(|(own, _)| *own == long) {
            let (_, earlier) = merged.remove(index);
            if entry.appends {
                let all = [earlier.values, entry.values].concat();
                entry.values = if is_list { all } else { vec![all.concat()] };
            }
        }
        merged.push((long, entry));
    }
    let mut all = Vec::new();
    for (long, entry) in merged {
        let flags =
            entry.values.iter().filter(|value| !value.is_empty()).map(|value| format!("--{long}={value}").into());
        let flags = Vec::from_iter(flags);
        parse(command, &flags).map_err(|why| anyhow!("{}: {why}", entry.origin))?;
        all.extend(flags);
    }
    Ok(all)
}
