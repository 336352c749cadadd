//! Which capabilities a container gets.

use std::collections::BTreeSet;

use crate::Security;

const DEFAULT_CAPABILITIES: &str = "CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE NET_RAW SYS_CHROOT MKNOD AUDIT_WRITE SETFCAP";
/// In the order of their numbers.
const ALL_CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE \
    NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT \
    SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP \
    MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE";

/// Such as `CAP_CHOWN`.
pub fn granted(security: &Security) -> anyhow::Result<Vec<String>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let own =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapBnd:")?.trim(), 16).ok()).unwrap_or(0);
    let available = ALL_CAPABILITIES.split(' ').enumerate().filter(|(number, _)| own >> number & 1 == 1);
    let available: BTreeSet<_> = available.map(|(_, name)| name).collect();

    let plain =
        |names: &[String]| names.iter().map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned()).collect();
    let (add, drop): (BTreeSet<String>, BTreeSet<String>) =
        (plain(&security.add_capabilities), plain(&security.drop_capabilities));
    if let Some(name) =
        add.iter().find(|name| !security.privileged && *name != "ALL" && !available.contains(name.as_str()))
    {
        anyhow::bail!("the capability {name} is unknown, or the node itself lacks it");
    }
    let by_default = |name: &str| {
        !drop.contains("ALL") && (add.contains("ALL") || DEFAULT_CAPABILITIES.split(' ').any(|own| own == name))
    };
    let granted = available
        .into_iter()
        .filter(|name| security.privileged || (by_default(name) || add.contains(*name)) && !drop.contains(*name));
    Ok(granted.map(|name| format!("CAP_{name}")).collect())
}
