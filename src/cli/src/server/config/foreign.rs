//! Judges the options that k3s and Kubernetes have and Coracle lacks. `foreign.txt` is the table.

use anyhow::bail;

const TABLE: &str = include_str!("foreign.txt");
/// Gates that people set, and that are on here.
const OPEN_GATES: [&str; 12] = [
    "ClusterTrustBundle",
    "ClusterTrustBundleProjection",
    "EphemeralContainers",
    "InPlacePodVerticalScaling",
    "JobPodReplacementPolicy",
    "MultiCIDRServiceAllocator",
    "PodLevelResources",
    "RecursiveReadOnlyMounts",
    "RotateKubeletServerCertificate",
    "SidecarContainers",
    "UserNamespacesSupport",
    "ValidatingAdmissionPolicy",
];

pub struct Row {
    pub name: &'static str,
    usual: &'static str,
    verdict: &'static str,
    reason: &'static str,
}

/// `scope` is `server`, or the name of an -arg flag.
pub fn rows(scope: &str) -> Vec<Row> {
    let section = TABLE.split("\n[").find_map(|section| section.strip_prefix(scope)?.strip_prefix("]\n"));
    let of_line = |line: &'static str| {
        let [names, usual, verdict, reason] = Vec::from_iter(line.split('|').map(str::trim)).try_into().ok()?;
        Some(names.split(' ').map(move |name| Row { name, usual, verdict, reason }))
    };
    section.unwrap_or_default().lines().filter_map(of_line).flatten().collect()
}

/// What judging has given so far.
#[derive(Default)]
pub struct Findings {
    pub notes: Vec<String>,
    /// Flags of the server that stand for settings of a component.
    pub flags: Vec<String>,
}

impl Row {
    pub fn is_switch(&self) -> bool {
        self.usual.split(' ').any(|value| value == "true" || value == "false")
    }

    /// `label` names the option for the user. Values stay out of messages, since some are secrets.
    pub fn judge(&self, label: &str, value: &str, findings: &mut Findings) -> anyhow::Result<()> {
        let is_usual = |value: &str| self.usual.split(' ').any(|usual| usual.eq_ignore_ascii_case(value));
        let is_met = match self.verdict {
            "all" => self.usual.split(' ').all(|usual| value.contains(usual)),
            _ => is_usual(value) || value.split(',').all(is_usual),
        };
        if let Some(flag) = self.verdict.strip_prefix("as ") {
            findings.flags.push(format!("--{flag}={value}"));
        } else if !value.is_empty() && !is_met {
            if self.verdict != "note" {
                bail!(
                    "{label} is not supported, and is not safe to ignore: {}. Remove it to start without it",
                    self.reason
                );
            }
            let note = format!("{label} is not applied: {}", self.reason);
            findings.notes.extend((!findings.notes.contains(&note)).then_some(note));
        }
        Ok(())
    }
}

fn judge_gates(label: &str, list: &str, findings: &mut Findings) -> anyhow::Result<()> {
    for gate in list.split(',').map(str::trim).filter(|gate| !gate.is_empty()) {
        let (name, state) = gate.split_once('=').unwrap_or((gate, ""));
        match (OPEN_GATES.contains(&name), state.to_lowercase().parse()) {
            (_, Err(_)) => bail!("{label}: write {name}=true or {name}=false"),
            (true, Ok(true)) => {}
            (true, Ok(false)) => bail!("{label}: {name} cannot be turned off; remove it to start with that feature"),
            (false, Ok(_)) => {
                findings.notes.push(format!("{label} {gate} is not applied: the gates keep their defaults"))
            }
        }
    }
    Ok(())
}

/// Takes out of the `NAME=VALUE` settings of `flag` those that the table knows. The component judges the others.
pub fn sift(flag: &str, settings: &[String], findings: &mut Findings) -> anyhow::Result<Vec<String>> {
    let (rows, mut own) = (rows(flag), Vec::new());
    for setting in settings {
        let bare = setting.trim_start_matches('-');
        let (name, value) = bare.split_once('=').unwrap_or((bare, "true"));
        match rows.iter().find(|row| row.name == name) {
            Some(row) => row.judge(&format!("--{flag} {name}"), value, findings)?,
            None if name == "feature-gates" => judge_gates(&format!("--{flag} {name}"), value, findings)?,
            None => own.push(setting.clone()),
        }
    }
    Ok(own)
}

#[test]
fn every_line_of_the_table_is_whole() {
    for line in TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with(['#', '['])) {
        let [_, usual, verdict, reason] = Vec::from_iter(line.split('|').map(str::trim))[..] else { panic!("{line}") };
        let is_explained = !reason.is_empty() || usual == "true false";
        assert!(verdict.starts_with("as ") || (["note", "stop", "all"].contains(&verdict) && is_explained), "{line}");
    }
}
