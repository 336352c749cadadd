//! The files of each init system, from the templates in `config/`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::definition::{assignment, variables_in};

const UNIT: &str = include_str!("../../../../../config/coracle.service");
const PODS_UNIT: &str = include_str!("../../../../../config/coracle-pods.service");
const OPENRC_SCRIPT: &str = include_str!("../../../../../config/coracle.openrc");
const LOG_ROTATION: &str = include_str!("../../../../../config/coracle.logrotate");
/// As the templates have them, so that they also work when copied by hand.
const USUAL_PROGRAM: &str = "/usr/local/bin/coracle";
const PODS_UNIT_FILE: &str = "/etc/systemd/system/coracle-pods.service";
const DROP_INS: &str = "/etc/systemd/system/coracle.service.d";
const LOG_ROTATION_FILE: &str = "/etc/logrotate.d/coracle";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Init {
    #[default]
    Systemd,
    Openrc,
}

pub struct ServiceFile {
    pub path: PathBuf,
    pub text: String,
    pub mode: u32,
}

impl Init {
    pub const ALL: [Self; 2] = [Self::Systemd, Self::Openrc];

    pub fn main_file(self) -> &'static Path {
        Path::new(match self {
            Self::Systemd => "/etc/systemd/system/coracle.service",
            Self::Openrc => "/etc/init.d/coracle",
        })
    }

    pub fn variables_file(self) -> &'static Path {
        Path::new(match self {
            Self::Systemd => "/etc/systemd/system/coracle.service.env",
            Self::Openrc => "/etc/coracle/coracle.env",
        })
    }

    /// The user's own changes to the service, with their texts, weakest first.
    pub fn additions(self) -> Vec<(PathBuf, String)> {
        let mut drop_ins = coracle_host::files::list(DROP_INS.as_ref()).unwrap_or_default();
        drop_ins.retain(|path| path.extension().is_some_and(|end| end == "conf"));
        drop_ins.sort();
        let paths = match self {
            Self::Systemd => [drop_ins, vec!["/etc/default/coracle".into(), "/etc/sysconfig/coracle".into()]].concat(),
            Self::Openrc => vec!["/etc/conf.d/coracle".into()],
        };
        paths.into_iter().filter_map(|path| std::fs::read_to_string(&path).ok().map(|text| (path, text))).collect()
    }

    /// All but the variables, the main file first. `program` needs no quotes.
    pub fn files(self, program: &str, words: &[&str], data_dir: &str) -> Vec<ServiceFile> {
        let file = |path: &Path, mode, template: &str, lines: &[(&str, String)]| {
            let fill = |line: &str| match lines.iter().find(|(start, _)| line.starts_with(start)) {
                Some((_, own)) => own.clone(),
                None => line.replace(USUAL_PROGRAM, program),
            };
            ServiceFile { path: path.into(), mode, text: template.split_inclusive('\n').map(fill).collect() }
        };
        match self {
            Self::Systemd => {
                let words = Vec::from_iter(words.iter().map(|word| for_systemd(&word.replace('$', "$$")))).join(" ");
                let lines = [
                    ("ExecStart=", format!("ExecStart={program} {words}\n")),
                    ("RequiresMountsFor=", format!("RequiresMountsFor={}\n", for_systemd(data_dir))),
                ];
                vec![file(self.main_file(), 0o644, UNIT, &lines), file(PODS_UNIT_FILE.as_ref(), 0o644, PODS_UNIT, &[])]
            }
            Self::Openrc => {
                // OpenRC evaluates the value once more.
                let quoted = |word: &&str| format!("'{}'", word.replace('\'', r"'\''"));
                let line = assignment("command_args", &Vec::from_iter(words.iter().map(quoted)).join(" "));
                let script = file(self.main_file(), 0o755, OPENRC_SCRIPT, &[("command_args=", line)]);
                let rotation = file(LOG_ROTATION_FILE.as_ref(), 0o644, LOG_ROTATION, &[]);
                [script].into_iter().chain(Path::new("/etc/logrotate.d").is_dir().then_some(rotation)).collect()
            }
        }
    }

    /// The program, role and flags in the text of a main file.
    pub fn command_in(self, text: &str) -> Option<Vec<String>> {
        let text = text.replace("\\\n", " ");
        let last = |start: &str| text.lines().rev().map(str::trim).find(|line| line.starts_with(start));
        match self {
            Self::Systemd => {
                let words = shlex::split(last("ExecStart=")?.split_once('=')?.1)?;
                Some(words.iter().map(|word| word.replace("%%", "%").replace("$$", "$")).collect())
            }
            Self::Openrc => {
                let value = |start| variables_in(last(start)?)?.into_values().next();
                Some([vec![value("command=")?], shlex::split(&value("command_args=")?)?].concat())
            }
        }
    }

    /// What the service has beside its main file, the links that enable it and its log included.
    pub fn other_files(self) -> Vec<&'static Path> {
        let own: &[&str] = match self {
            Self::Systemd => &[PODS_UNIT_FILE, DROP_INS, "/etc/systemd/system/multi-user.target.wants/coracle.service"],
            Self::Openrc => &["/etc/runlevels/default/coracle", LOG_ROTATION_FILE, "/var/log/coracle.log"],
        };
        own.iter().map(|path| Path::new(*path)).chain([self.variables_file()]).collect()
    }

    /// The init system need not be running, so this does not fail; the caller looks for what still runs.
    pub fn stop(self) {
        match self {
            Self::Systemd => {
                ["coracle-pods.service", "coracle.service"].iter().for_each(|unit| call("systemctl", &["stop", unit]));
                call("systemctl", &["disable", "coracle.service"]);
            }
            Self::Openrc => call("rc-service", &["coracle", "stop"]),
        }
    }

    /// After the files have gone.
    pub fn forget(self) {
        if let Self::Systemd = self {
            call("systemctl", &["daemon-reload"]);
            call("systemctl", &["reset-failed", "coracle.service", "coracle-pods.service"]);
        }
    }
}

fn call(program: &str, arguments: &[&str]) {
    if let Some(program) = coracle_host::helper::find_program(program) {
        Command::new(program).args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).status().ok();
    }
}

fn for_systemd(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || "-_=/.,:@+".contains(it));
    let escaped = word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%");
    if is_plain { escaped } else { format!("\"{escaped}\"") }
}

#[test]
fn any_text_survives_the_trip_through_a_service_file() {
    let words = ["server", "", "a b", r#"it's "$HOME" `id` 100% %h $$ \n\"#, ";", "#x", "--x=<5%", USUAL_PROGRAM, "é"];
    for init in Init::ALL {
        let text = init.files("/opt/coracle", &words, "/data").remove(0).text;
        assert_eq!(init.command_in(&text).unwrap(), [&["/opt/coracle"], &words[..]].concat(), "{text}");
    }
}
