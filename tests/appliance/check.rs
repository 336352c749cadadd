use super::machine::Machine;

#[test]
fn each_problem_is_named_with_its_cure() {
    let machine = Machine::with("");
    let check = |set_up: &str, flags: &str, code, parts: &[&str]| {
        let script = format!("unshare --mount --net sh -ec '{set_up}\n/srv/inputs/coracle check {flags}'");
        let outcome = machine.try_run(&script);
        assert!(outcome.code == code && parts.iter().all(|part| outcome.stdout.contains(part)), "{outcome:?}");
    };
    check("", "", 0, &["ok       nftables", "warning  kubectl", "The server can run here"]);
    let lan = "ip link add lan type veth; ip address add 10.42.1.5/23 dev lan; ip link set lan up";
    check(lan, "", 1, &["problem  address ranges", "10.42.1.5/23 on lan"]);
    check(lan, "--cluster-cidr 10.50.0.0/16", 0, &[]);
    let servers = "for port in 80 6443 10250; do busybox httpd -p $port >/dev/null 2>&1; done";
    check(servers, "", 1, &["--https-listen-port", "port 10250 is in use", "warning  the ingress's port 80"]);
    check("mount -t tmpfs none /usr/sbin", "", 1, &["problem  nftables", "Install the nftables package"]);
    check("mount -t tmpfs none /usr/sbin", "--disable-agent", 0, &[]);
    let firewall =
        r#"nft add table ip f; nft add chain ip f c "{ type filter hook forward priority 0; policy drop; }""#;
    check(firewall, "", 0, &["warning  firewall", "nft insert rule ip f c"]);
    check("", "--data-dir /etc/on-an-overlay", 1, &["cannot hold containers' layers", "--data-dir"]);
    check("", "--data-dir /srv/project/data", 1, &["problem  data folder", "Read-only"]);
    check("echo Not_A_Name >/proc/sys/kernel/hostname", "", 1, &["set --node-name"]);

    let pi = "mount -t tmpfs none /sys/fs/cgroup; mount -t tmpfs none /boot; cd /boot; mkdir firmware
        echo rootwait >firmware/cmdline.txt; echo cgroup_enable=memory >>";
    check(&format!("{pi}firmware/cmdline.txt"), "", 1, &["second line of /boot/firmware/cmdline.txt"]);
    check(&format!("{pi}cmdline.txt"), "", 1, &["does not read", "first line of /boot/firmware/cmdline.txt"]);
    assert_eq!(machine.traces(), "");
}
