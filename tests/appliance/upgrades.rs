use serde_json::json;

use super::machine::Machine;
use crate::support::eventually;

const RECORDER: &str = "trap 'echo terminated >>/data/log; exit' TERM; echo started >>/data/log; sleep 9999 & wait";
const DIARY: &str = "cat /var/lib/coracle/storage/pvc-*/log | xargs";
const SERVER: &str = "/proc/$(cat /run/openrc/options/coracle/child_pid)";
const SOCKETS: &str = "ss -Hlntue '( sport = 80 or sport = 443 or sport = 10053 )' | grep -o 'ino:[0-9]*' | sort";

fn runs(machine: &Machine, release: &str, flags: &str) {
    machine.run(&format!("cmp /usr/local/bin/coracle /srv/releases/{release}/coracle-linux-*; coracle status"));
    assert_eq!(machine.run(&format!("xargs -0 <{SERVER}/cmdline | cut -d' ' -f2-")), flags);
    assert_eq!(machine.run("ls -A /usr/local/bin | xargs"), "coracle kubectl");
}

#[test]
fn an_upgrade_keeps_flags_pods_and_sockets_and_one_that_fails_is_rolled_back() {
    let machine = Machine::with("good next broken mute");
    let flags = "server --kubelet-arg eviction-hard=memory.available<1Mi --tls-san=a.test";
    machine.install("good", "", &flags.replace('<', r"\<")).ok();
    machine.start_pod(RECORDER, json!({"emptyDir": {}}));
    machine.run("kubectl create ingress web --rule='/*=none:80'");
    let sockets = eventually("all are open", || Some(machine.run(SOCKETS)).filter(|all| all.lines().count() == 4));

    let output = machine.install("next", "", "").ok();
    let snapshot = output.lines().find_map(|line| line.split_once("state as ")).unwrap().1;
    machine.run(&format!("test -s {snapshot}; cmp {SERVER}/exe /usr/local/bin/coracle"));
    runs(&machine, "next", flags);

    machine.run("kubectl create configmap note");
    let failed = machine.install("broken", "", "--debug");
    assert!(failed.stdout.contains("restoring"), "{failed:?}");
    failed.fails_with(&["a bug", "The earlier build runs again"]);
    runs(&machine, "next", flags);
    machine.run("kubectl get configmap note");
    assert_eq!((machine.run(DIARY), machine.run(SOCKETS)), ("started".into(), sockets));

    // The installer is killed while it waits for a build that will never be ready.
    machine.run(&format!(
        "sh /srv/releases/mute/install.sh >/dev/null 2>&1 &
        until grep -qs ^sleep {SERVER}/comm; do sleep 0.1; done; kill -9 $!; sleep 2"
    ));
    let failed = machine.install("mute", "INSTALL_CORACLE_READY_TIMEOUT=20", "");
    assert!(failed.stdout.contains("cut short") && !failed.stdout.contains("restoring"), "{failed:?}");
    failed.fails_with(&["The earlier build runs again"]);
    runs(&machine, "next", flags);

    machine.install("next", "", "--disable=traefik,coredns").ok();
    assert_eq!((machine.run(DIARY), machine.run(SOCKETS)), ("started".into(), String::new()));
    machine.run("mkdir /etc/runlevels/shutdown; openrc shutdown || true");
    assert_eq!(machine.run(DIARY), "started terminated");
}

#[test]
fn a_build_from_before_the_installer_is_upgraded_from_its_handwritten_service() {
    let machine = Machine::with("good old broken");
    machine.run(
        r#"cp /srv/releases/old/coracle-linux-* /usr/local/bin/coracle; cp /srv/inputs/kubectl /usr/local/bin
        sed 's/^command_args=.*/command_args="server --disable-agent"/' /srv/project/config/coracle.openrc >/etc/init.d/coracle
        chmod +x /etc/init.d/coracle; rc-service coracle start"#,
    );
    eventually("it answers", || {
        (machine.try_run("test -e $KUBECONFIG; kubectl create configmap note").code == 0).then_some(())
    });
    machine.install("broken", "", "").fails_with(&["The earlier build runs again"]);
    machine.run("cmp /usr/local/bin/coracle /srv/releases/old/coracle-linux-*");
    // As on Alpine.
    let output = machine.run("rm $(command -v curl); busybox sh </srv/releases/good/install.sh");
    assert!(output.contains("state as /var/lib/coracle/server.before-upgrade"), "{output}");
    runs(&machine, "good", "server --disable-agent");
    machine.run("kubectl get configmap note");
    machine.try_run("sh /srv/releases/good/install.sh --data-dir /srv/other").fails_with(&["would start an empty one"]);
    machine.run("coracle uninstall");
    assert_eq!(machine.traces(), "/usr/local/bin/kubectl");
}
