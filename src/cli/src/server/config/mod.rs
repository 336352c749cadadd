//! A server's options, from its command line, its configuration files and its environment, which win in that order.

mod file;
mod foreign;
mod kubelet_file;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use file::Entry;
use foreign::Findings;

use super::Options;

const DEFAULT_FILE: &str = "/etc/coracle/config.yaml";

/// Beside those that only draw a note. The cluster's own options come to an agent from its server.
const AGENT_FLAGS: &str = "alsologtostderr bind-address config container-runtime-endpoint image-service-endpoint \
    data-dir debug default-local-storage-path \
    disable-default-registry-endpoint flannel-iface help host-side listen-on-stdin kubelet-arg log log-format node-external-ip \
    node-ip node-label node-mtu node-name node-taint private-registry resolv-conf server start-last-pods token token-file v \
    with-node-id";

fn is_for_agents(flag: &Arg) -> bool {
    let long = flag.get_long().unwrap_or_default();
    AGENT_FLAGS.split(' ').any(|name| name == long) || foreign::rows("server").iter().any(|row| row.name == long)
}

/// The flags of `coracle server` or `coracle agent`, for help and completions. [`load`] reads them.
pub struct Flags<const IS_AGENT: bool>;

impl<const IS_AGENT: bool> FromArgMatches for Flags<IS_AGENT> {
    fn from_arg_matches(_: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self)
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}

impl<const IS_AGENT: bool> Args for Flags<IS_AGENT> {
    fn augment_args(command: Command) -> Command {
        let foreign = foreign::rows("server").into_iter().map(|row| {
            let flag = Arg::new(row.name).long(row.name).hide(true);
            if row.is_switch() { switch(flag) } else { flag.action(ArgAction::Append).allow_hyphen_values(true) }
        });
        let is_switch = |flag: &Arg| matches!(flag.get_action(), ArgAction::SetTrue);
        let own = Options::augment_args(command)
            .mut_args(|flag| if is_switch(&flag) { switch(flag).default_value("false") } else { flag });
        let own = own.mut_args(|flag| if IS_AGENT && !is_for_agents(&flag) { flag.hide(true) } else { flag });
        let about = if IS_AGENT { "Join a cluster as one more node" } else { "Run a cluster on this machine" };
        own.args(foreign).about(about).args_override_self(true)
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
    Flags::<false>::augment_args(Command::new("coracle server")).no_binary_name(true)
}

/// Only what is wrong, without clap's usage.
fn parse(command: &mut Command, words: &[OsString]) -> anyhow::Result<ArgMatches> {
    command.try_get_matches_from_mut(words).map_err(|error| {
        let text = error.render().to_string();
        let is_usage = |line: &str| line.starts_with("Usage:") || line.starts_with("For more information");
        let lines = text.lines().map(str::trim).take_while(|line| !is_usage(line)).filter(|it| !it.is_empty());
        anyhow!(Vec::from_iter(lines).join(" ").trim_start_matches("error: ").to_owned())
    })
}

/// The options that `coracle server ARGUMENTS` has.
pub fn load(arguments: Vec<OsString>) -> anyhow::Result<Options> {
    load_with(arguments, None)
}

/// Those of `coracle agent ARGUMENTS`, in a cluster that has the `shared` ones.
pub fn load_agent(arguments: Vec<OsString>, shared: &BTreeMap<String, Vec<String>>) -> anyhow::Result<Options> {
    load_with(arguments, Some(shared))
}

fn load_with(mut arguments: Vec<OsString>, shared: Option<&BTreeMap<String, Vec<String>>>) -> anyhow::Result<Options> {
    let (command, mut findings) = (&mut command(), Findings::default());
    let given = parse(command, &arguments)?;
    let mut entries = match given.get_one::<PathBuf>("config") {
        // A dev cluster takes nothing from the machine's own server.
        _ if given.get_flag("listen_on_stdin") && !arguments.iter().any(names_a_file) => Vec::new(),
        Some(named) => file::read(named, true)?,
        None => file::read(DEFAULT_FILE.as_ref(), false)?,
    };
    if let Some(shared) = shared {
        for flag in command.get_arguments().filter(|flag| !is_for_agents(flag)) {
            let (long, source) = (flag.get_long().unwrap_or_default(), given.value_source(flag.get_id().as_str()));
            ensure!(source != Some(ValueSource::CommandLine), "--{long} is an option of the server; set it there");
            for entry in entries.extract_if(.., |entry| names(flag).any(|name| name == entry.key)) {
                findings
                    .notes
                    .push(format!("{}: {long} is an option of the server, and has no effect here", entry.origin));
            }
            arguments.extend(shared.get(long).into_iter().flatten().map(|value| format!("--{long}={value}").into()));
        }
    }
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
    options.is_agent = shared.is_some();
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
