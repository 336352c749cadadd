use super::machine::Machine;

const PREPARE: &str = "INSTALL_CORACLE_SKIP_ENABLE=true";

#[test]
fn an_installer_that_is_cut_off_does_nothing() {
    let machine = Machine::with("good");
    let output = machine.run(
        r#"script=/srv/releases/good/install.sh; size=$(wc -c <$script)
        for length in $(seq 1 97 $((size - 40))) $(seq $((size - 40)) $((size - 2))); do
            head -c $length $script | sh -s - --debug 2>/dev/null || true
        done"#,
    );
    assert_eq!((output, machine.traces()), Default::default());
}

#[test]
fn what_cannot_be_installed_is_refused_before_anything_changes() {
    let machine = Machine::with("good old");
    machine.run(
        r#"cd /srv/releases; mkdir tampered cgi-bin; cp good/sha256sums.txt tampered
        for file in good/coracle-*; do echo other >tampered/${file#*/}; done
        printf '%s\n' '#!/bin/sh' 'printf "Content-Length: %s\r\n\r\n" $(wc -c <../good$PATH_INFO)' \
            'head -c 9999 ../good$PATH_INFO' >cgi-bin/cut; chmod +x cgi-bin/cut"#,
    );
    let from = |folder| format!("INSTALL_CORACLE_ARTIFACT_URL=http://127.0.0.1:8000/{folder}");
    for (variables, flags, cause) in [
        (&*from("tampered"), "", "the checksum of coracle-linux"),
        (&from("cgi-bin/cut"), "", "cannot get all of"),
        (&from("absent"), "", "bring coracle-linux"),
        (&from("old"), "", "too old"),
        ("INSTALL_CORACLE_VERSION=v99.0.0", "", "not v99.0.0"),
        ("INSTALL_CORACLE_SKIP_DOWNLOAD=true", "", "is missing or not executable"),
        ("INSTALL_CORACLE_SKIP_START=perhaps", "", "must be true or false"),
        ("CORACLE_URL=https://127.0.0.1:6443", "", "CORACLE_TOKEN"),
        ("INSTALL_CORACLE_BIN_DIR=/opt/coracle", "--cluster-cidr 10.43.0.0/16", "overlap"),
        (PREPARE, "--no-such-flag", "no-such-flag"),
        ("", "--https-listen-port 8000", "port 8000 is in use"),
    ] {
        machine.install("good", variables, flags).fails_with(&[cause]);
        assert_eq!(machine.traces(), "", "{cause}");
    }
    machine.try_run("sh /srv/project/scripts/install.sh").fails_with(&["set INSTALL_CORACLE_ARTIFACT_URL"]);
    machine.run("rm $(command -v openrc-run)");
    machine.install("good", "", "").fails_with(&["neither systemd nor OpenRC", "SKIP_ENABLE"]);
}

#[test]
fn an_image_is_prepared_from_a_folder_with_no_init_system() {
    let machine = Machine::with("good");
    machine.run("rm $(command -v openrc-run) $(command -v curl)");
    let install = |variables: &str, flags: &str| {
        machine.run(&format!("{PREPARE} INSTALL_CORACLE_KUBECTL_URL=file:///absent {variables} sh /srv/project/scripts/install.sh {flags} 2>&1"))
    };
    let first = r#"INSTALL_CORACLE_ARTIFACT_URL=file:///srv/releases/good INSTALL_CORACLE_BIN_DIR=/opt/tools
        INSTALL_CORACLE_EXEC='server --tls-san "a.test"' HTTPS_PROXY='http://me:$"pw@127.0.0.1:1' INSTALL_CORACLE_CHANNEL=x"#;
    let output = install(&first.replace('\n', " "), "--kubelet-arg 'eviction-hard=memory.available<5%'");
    assert!(output.contains("bring file:///absent as /opt/tools/kubectl"), "{output}");
    assert!(output.contains("INSTALL_CORACLE_CHANNEL has no effect"), "{output}");
    let command = || machine.run("sed -n 's/^ExecStart=//p' /etc/systemd/system/coracle.service");
    let kept = r#"--kubelet-arg "eviction-hard=memory.available<5%%""#;
    assert_eq!(command(), format!("/opt/tools/coracle server --tls-san a.test {kept}"));

    install("INSTALL_CORACLE_SKIP_DOWNLOAD=true", "--tls-san=b.test");
    assert_eq!(command(), format!("/opt/tools/coracle server {kept} --tls-san=b.test"));
    let variables = "file=/etc/systemd/system/coracle.service.env; stat -c %a $file; . $file; echo $HTTPS_PROXY";
    assert_eq!(machine.run(variables), "600\nhttp://me:$\"pw@127.0.0.1:1");
    install("INSTALL_CORACLE_SKIP_DOWNLOAD=true INSTALL_CORACLE_RESET_FLAGS=true", "");
    assert_eq!((command(), machine.run(variables)), ("/opt/tools/coracle server".into(), "600".into()));
    assert_eq!(machine.run("ls -A /opt/tools /var/lib | xargs"), "/opt/tools: coracle /var/lib:");
    machine.run("/opt/tools/coracle uninstall");
    assert_eq!(machine.traces(), "");
}

#[test]
fn what_the_user_has_written_into_the_service_counts() {
    let machine = Machine::with("good");
    machine.run(
        r#"rm $(command -v openrc-run); mkdir -p /etc/systemd/system/coracle.service.d; cd /etc/systemd/system
        printf '%s\n' '[Service]' 'Environment="CORACLE_NODE_NAME=own" LANG=C' \
            'ExecStart=/usr/local/bin/coracle server \' "  '--debug'" >coracle.service
        echo CORACLE_DATA_DIR=/srv/disk >/etc/default/coracle"#,
    );
    machine.install("good", PREPARE, "").ok();
    let written =
        "cd /etc/systemd/system; grep -h -e ^ExecStart -e ^Requires -e ^CORACLE coracle.service coracle.service.env";
    assert_eq!(
        machine.run(written),
        "RequiresMountsFor=/srv/disk\nExecStart=/usr/local/bin/coracle server --debug\nCORACLE_NODE_NAME=\"own\""
    );
    machine.try_run("coracle status").fails_with(&["/srv/disk"]);

    let drop_in = "/etc/systemd/system/coracle.service.d/override.conf";
    machine.run(&format!(r"printf '[Service]\nExecStart=\nExecStart=/usr/local/bin/coracle server\n' >{drop_in}"));
    machine.install("good", PREPARE, "--tls-san=a.test").fails_with(&[drop_in]);
    machine.install("good", PREPARE, "").ok();
}

#[test]
fn a_new_machine_gets_nft_kubectl_a_service_and_a_private_kubeconfig() {
    let machine = Machine::with("good");
    machine.run("mv /usr/sbin/nft /srv/nft");
    machine.install("good", "", "").fails_with(&["nft is missing", "Bring", "nftables"]);
    machine.run(
        r#"printf '#!/bin/sh\n[ "$*" = "add nftables" ] && cp /srv/nft /usr/sbin\n' >/usr/bin/apk; chmod +x /usr/bin/apk"#,
    );
    machine.install("good", "INSTALL_CORACLE_SKIP_START=true", "").ok();
    assert_eq!(machine.run("ls /etc/runlevels/default /var/lib | xargs"), "/etc/runlevels/default: coracle /var/lib:");

    machine.install("good", "SUDO_USER=pi CORACLE_NODE_NAME=named", "").ok();
    assert_eq!(machine.run("stat -c '%u %a' /home/pi/.kube /home/pi/.kube/config"), "4321 700\n4321 600");
    let as_user = "env -u KUBECONFIG HOME=/home/pi setpriv --reuid 4321 --regid 4321 --clear-groups";
    assert!(machine.run(&format!("{as_user} kubectl get nodes --no-headers")).starts_with("named   Ready"));

    machine.run("echo '# mine now' >>/home/pi/.kube/config");
    let again = machine.install("good", "SUDO_USER=pi", "").ok();
    assert!(again.contains("not restarted") && again.contains("KUBECONFIG=/home/pi/.kube/coracle.yaml"), "{again}");
    machine.run("coracle uninstall");
    assert_eq!(machine.traces(), "/home/pi/.kube/config");
    assert_eq!(machine.run("tail -n 1 /home/pi/.kube/config"), "# mine now");
}

#[test]
fn a_url_and_a_token_make_an_agent_and_a_reflashed_one_is_told_the_cure() {
    let machine = Machine::with("good");
    machine.run(
        "/srv/inputs/coracle server --disable-agent --token sesame -d /srv/server -o /srv/admin.yaml >/srv/log 2>&1 &
        until grep -q 'up and running' /srv/log; do sleep 0.1; done",
    );
    let join = "CORACLE_URL=https://127.0.0.1:6443 CORACLE_TOKEN=sesame";
    assert!(machine.install("good", join, "--node-name=edge").ok().contains("has joined"));
    assert!(machine.run("/srv/inputs/kubectl --kubeconfig /srv/admin.yaml get node edge").contains(" Ready"));
    assert!(machine.install("good", "", "--node-label=again=yes").ok().contains("upgrading"));

    machine.run("rc-service coracle stop; rm /var/lib/coracle/agent/password /var/lib/coracle/agent/joined.json");
    machine.install("good", "", "").fails_with(&["kubectl delete node edge"]);
}
