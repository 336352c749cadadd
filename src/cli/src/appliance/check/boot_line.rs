//! Why the memory controller is off. On a Raspberry Pi it is by default, and the cure is easy to get wrong.

use std::fs;
use std::path::Path;

use coracle_runtime::cgroups;

/// The firmware reads the first that exists. Newer systems have moved the file, and leave a note at the old place.
const FILES: [&str; 2] = ["/boot/firmware/cmdline.txt", "/boot/cmdline.txt"];
const ENABLE: &str = "cgroup_enable=memory";
const DISABLE: &str = "cgroup_disable=memory";

/// `None` if the kernel's command line is not to blame.
pub fn diagnosis() -> Option<String> {
    let read = |path: &Path| fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let root = Path::new(cgroups::ROOT);
    let controllers = read(&root.join("cgroup.controllers")).unwrap_or_default();
    if has(&controllers, "memory") || root.join("memory/cgroup.procs").exists() {
        return None;
    }
    let files: Vec<_> = FILES.iter().filter_map(|path| Some((*path, read(path.as_ref())?))).collect();
    Some(format!("the memory controller is off. {}", cure(&files, &read("/proc/cmdline".as_ref())?)?))
}

fn has(text: &str, word: &str) -> bool {
    text.split_whitespace().any(|own| own == word)
}

fn cure(files: &[(&str, String)], running: &str) -> Option<String> {
    let Some(((path, text), unread)) = files.split_first() else {
        let cure = format!("Remove {DISABLE} from the kernel's command line in the boot loader's settings, and reboot");
        return has(running, DISABLE).then_some(cure);
    };
    let (first_line, later_lines) = text.split_once('\n').unwrap_or((text, ""));
    let add = format!("Add \"cgroup_memory=1 {ENABLE}\" to the end of the first line of {path}, and reboot");
    Some(if has(first_line, DISABLE) {
        format!("Remove {DISABLE} from {path}, and reboot")
    } else if has(running, ENABLE) {
        return None;
    } else if has(first_line, ENABLE) {
        format!("{path} turns it on, but the machine has not started with that yet; reboot")
    } else if has(later_lines, ENABLE) {
        format!("{ENABLE} is on a second line of {path}, and only the first is read. Join the lines, and reboot")
    } else if let Some((old, _)) = unread.iter().find(|(_, text)| has(text, ENABLE)) {
        format!("{ENABLE} is in {old}, which this system does not read. {add}")
    } else {
        add
    })
}

#[test]
fn each_mistake_gets_its_own_cure() {
    let [new, old] = FILES;
    let check = |files: &[(&str, &str)], running, expected: Option<&str>| {
        let files: Vec<_> = files.iter().map(|(path, text)| (*path, text.replace("ON", ENABLE))).collect();
        let found = cure(&files, running);
        assert!(
            found.as_deref().zip(expected).map_or(found.as_deref() == expected, |(a, b)| a.contains(b)),
            "{found:?}"
        );
    };
    check(&[(old, "rootwait\n")], DISABLE, Some("first line of /boot/cmdline.txt"));
    check(&[(new, "rootwait\r\nON\r\n")], "", Some("second line of /boot/firmware/cmdline.txt"));
    check(&[(new, "rootwait"), (old, "Moved\nON")], "", Some("in /boot/cmdline.txt, which this system does not read"));
    check(&[(new, "rootwaitON")], "", Some("first line of /boot/firmware/cmdline.txt"));
    check(&[(new, "rootwait ON\n")], DISABLE, Some("not started with that yet"));
    check(&[(new, "ON cgroup_disable=memory")], ENABLE, Some("Remove cgroup_disable=memory from /boot"));
    check(&[(new, "rootwait ON")], ENABLE, None);
    check(&[], DISABLE, Some("boot loader"));
    check(&[], "quiet", None);
}
