//! Compiles seccomp profiles. The filter is kept in the bundle, so that the container and each exec load the same.

mod default;

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use libseccomp::{ScmpAction, ScmpArch, ScmpArgCompare, ScmpCompareOp, ScmpFilterContext, ScmpSyscall};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Profile, Security};

const MAX_PROFILE_BYTES: u64 = 1 << 20;
/// The kernel's limit, at eight bytes each.
const MAX_INSTRUCTIONS: usize = 4096;
const MAX_REMEMBERED: usize = 32;

/// The OCI format, with Docker's conditions.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    default_action: String,
    default_errno_ret: Option<i32>,
    architectures: Option<Vec<String>>,
    arch_map: Option<Vec<ArchitectureFamily>>,
    flags: Option<Vec<String>>,
    syscalls: Option<Vec<Rule>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ArchitectureFamily {
    architecture: String,
    sub_architectures: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    names: Vec<String>,
    name: Option<String>,
    action: String,
    errno_ret: Option<i32>,
    args: Option<Vec<Argument>>,
    includes: Condition,
    excludes: Condition,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Argument {
    index: u32,
    value: u64,
    value_two: u64,
    op: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    caps: Vec<String>,
    arches: Vec<String>,
    min_kernel: Option<String>,
}

impl Condition {
    /// One answer for each thing that it asks.
    fn answers(&self, capabilities: &[String]) -> Vec<bool> {
        let version = |text: &str| text.split('.').take(2).map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>();
        let running = || std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let own_architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let mut answers: Vec<_> = self.caps.iter().map(|name| capabilities.contains(name)).collect();
        answers.extend((!self.arches.is_empty()).then(|| self.arches.iter().any(|name| name == own_architecture)));
        answers.extend(self.min_kernel.as_ref().map(|least| version(&running()) >= version(least)));
        answers
    }
}

impl Rule {
    fn is_meant(&self, capabilities: &[String]) -> bool {
        !self.includes.answers(capabilities).contains(&false) && !self.excludes.answers(capabilities).contains(&true)
    }
}

impl Document {
    /// Beside the machine's own.
    fn other_architectures(&self) -> impl Iterator<Item = &String> {
        let is_own = |family: &&ArchitectureFamily| {
            family.architecture.parse().is_ok_and(|own: ScmpArch| own == ScmpArch::native())
        };
        let of_family =
            self.arch_map.iter().flatten().filter(is_own).flat_map(|it| it.sub_architectures.iter().flatten());
        of_family.chain(self.architectures.iter().flatten())
    }
}

/// For another OCI runtime, which compiles it itself.
pub fn as_oci(security: &Security, capabilities: &[String]) -> anyhow::Result<Value> {
    let document = match &security.seccomp {
        _ if !applies(security) => return Ok(Value::Null),
        Profile::Local(path) => read(path).with_context(|| format!("cannot load seccomp profile {path:?}"))?,
        _ => default::document(capabilities),
    };
    let argument = |it: &Argument| json!({"index": it.index, "value": it.value, "valueTwo": it.value_two, "op": it.op});
    let rules = document.syscalls.iter().flatten().filter(|rule| rule.is_meant(capabilities)).map(|rule| {
        let (names, arguments) =
            (Vec::from_iter(rule.names.iter().chain(&rule.name)), rule.args.iter().flatten().map(argument));
        json!({"names": names, "action": rule.action, "errnoRet": rule.errno_ret, "args": Vec::from_iter(arguments)})
    });
    Ok(json!({
        "defaultAction": document.default_action, "defaultErrnoRet": document.default_errno_ret, "flags": document.flags,
        "architectures": Vec::from_iter(document.other_architectures()), "syscalls": Vec::from_iter(rules),
    }))
}

pub fn applies(security: &Security) -> bool {
    !security.privileged && security.seccomp != Profile::Unconfined
}

/// Eight bytes of flags for the kernel, then the instructions.
pub fn filter(security: &Security, capabilities: &[String]) -> anyhow::Result<Option<Arc<[u8]>>> {
    static DEFAULTS: Mutex<BTreeMap<Vec<String>, Arc<[u8]>>> = Mutex::new(BTreeMap::new());
    if !applies(security) {
        return Ok(None);
    }
    if let Profile::Local(path) = &security.seccomp {
        let compiled = read(path).and_then(|document| compile(&document, capabilities));
        return compiled.map(Some).with_context(|| format!("cannot load seccomp profile {path:?}"));
    }
    let mut defaults = DEFAULTS.lock();
    if !defaults.contains_key(capabilities) {
        if defaults.len() >= MAX_REMEMBERED {
            defaults.clear();
        }
        defaults.insert(capabilities.to_vec(), compile(&default::document(capabilities), capabilities)?);
    }
    Ok(defaults.get(capabilities).cloned())
}

fn read(path: &str) -> anyhow::Result<Document> {
    let found = std::fs::metadata(path)?;
    ensure!(
        found.is_file() && found.len() <= MAX_PROFILE_BYTES,
        "it must be a file of at most {MAX_PROFILE_BYTES} bytes"
    );
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}

fn action(name: &str, errno: Option<i32>) -> anyhow::Result<ScmpAction> {
    ensure!(name != "SCMP_ACT_NOTIFY", "SCMP_ACT_NOTIFY needs an agent, which the built-in runtime cannot call");
    ScmpAction::from_str(name, errno.or(Some(libc::EPERM))).with_context(|| format!("the action {name:?}"))
}

fn comparison(argument: &Argument) -> anyhow::Result<ScmpArgCompare> {
    Ok(match argument.op.parse().with_context(|| format!("the operator {:?}", argument.op))? {
        ScmpCompareOp::MaskedEqual(_) => {
            ScmpArgCompare::new(argument.index, ScmpCompareOp::MaskedEqual(argument.value), argument.value_two)
        }
        operator => ScmpArgCompare::new(argument.index, operator, argument.value),
    })
}

fn compile(document: &Document, capabilities: &[String]) -> anyhow::Result<Arc<[u8]>> {
    let otherwise = action(&document.default_action, document.default_errno_ret).context("defaultAction")?;
    let mut filter = ScmpFilterContext::new(otherwise)?;
    for name in document.other_architectures() {
        filter.add_arch(name.parse().with_context(|| format!("the architecture {name:?}"))?)?;
    }
    for rule in document.syscalls.iter().flatten() {
        let verdict = action(&rule.action, rule.errno_ret)?;
        if rule.is_meant(capabilities) && verdict != otherwise {
            add_rule(&mut filter, rule, verdict)?;
        }
    }
    let mut flags = 0;
    for name in document.flags.iter().flatten() {
        flags |= match name.as_str() {
            "SECCOMP_FILTER_FLAG_TSYNC" => libc::SECCOMP_FILTER_FLAG_TSYNC,
            "SECCOMP_FILTER_FLAG_LOG" => libc::SECCOMP_FILTER_FLAG_LOG,
            "SECCOMP_FILTER_FLAG_SPEC_ALLOW" => libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW,
            _ => bail!("the flag {name:?} is not supported"),
        };
    }
    let (mut file, mut bytes) = (
        std::fs::File::from(nix::sys::memfd::memfd_create(c"filter", nix::sys::memfd::MemFdCreateFlag::MFD_CLOEXEC)?),
        flags.to_ne_bytes().to_vec(),
    );
    filter.export_bpf(&file)?;
    file.rewind()?;
    ensure!(
        file.read_to_end(&mut bytes)? / 8 <= MAX_INSTRUCTIONS,
        "it needs more than the kernel's {MAX_INSTRUCTIONS} instructions"
    );
    Ok(bytes.into())
}

fn add_rule(filter: &mut ScmpFilterContext, rule: &Rule, verdict: ScmpAction) -> anyhow::Result<()> {
    let arguments = rule.args.as_deref().unwrap_or_default();
    let comparisons = arguments.iter().map(comparison).collect::<anyhow::Result<Vec<_>>>()?;
    // Tests of the same argument are alternatives; otherwise all must hold.
    let repeats =
        (1..arguments.len()).any(|end| arguments[..end].iter().any(|earlier| earlier.index == arguments[end].index));
    let alternatives = if repeats { comparisons.chunks(1).collect() } else { vec![&comparisons[..]] };
    // Profiles list the calls of every architecture and of newer kernels, which then get the default action.
    for (name, call) in
        rule.names.iter().chain(&rule.name).filter_map(|name| Some((name, ScmpSyscall::from_name(name).ok()?)))
    {
        for tests in &alternatives {
            filter.add_rule_conditional(verdict, call, tests).with_context(|| format!("the rule for {name}"))?;
        }
    }
    Ok(())
}
