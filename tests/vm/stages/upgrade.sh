# shellcheck shell=sh
# The machine of the stage `install`, rebooted: an upgrade under traffic, one that fails, and the uninstaller.

diary() { cat /var/lib/coracle/storage/pvc-*/log | xargs; }
expect "the recorder, at the reboot" "started terminated finished" "$(diary | cut -d' ' -f-3)"
expect "processes that outlived the units" "" "$(cat /srv/left || echo unknown)"
expect "units that had to be killed" "" "$(journalctl --boot -1 --unit 'coracle*' --grep 'timed out|did not stop' --quiet --output cat)"

has_come_back() { [ "$(diary)" = "started terminated finished started" ] && [ "$(pgrep -cf 'demo-serve[r]')" = 3 ]; }
eventually has_come_back
kubectl wait --timeout=900s --for=condition=Ready pods --all
eventually ask_ingress

address=$(kubectl get service demo -o 'jsonpath={.spec.clusterIP}')
# curl's exit codes: 7 is a refusal, while a connection that was open may break.
traffic() { # URL FILE
    until [ -e /run/enough ]; do
        curl -fs --max-time 600 -o /dev/null "$1" && echo 0 || echo $?
        sleep 2
    done >"$2"
}
sockets() { ss -Hlntue '( sport = 80 or sport = 443 or sport = 10053 )' | grep -o 'ino:[0-9]*' | sort | xargs; }
server() { systemctl show --property MainPID --value coracle; }
runs() { cmp "/proc/$(server)/exe" "/srv/releases/$1/coracle-linux-amd64"; }
expect "the sockets of DNS and the ingress" 4 "$(sockets | wc -w)"
processes=$(container_processes) sockets=$(sockets) command=$(grep ^ExecStart /etc/systemd/system/coracle.service)
traffic "http://$address/" /run/service.codes &
traffic http://127.0.0.1/ /run/ingress.codes &

step "upgrading"
install_release next
runs next
test -s "$(sed -n "s/.*saved the cluster's state as //p" /run/installer.log)"

if [ "$FORM" = long ]; then
    kubectl create configmap note --from-literal=word=kept
    step "upgrading to a build that fails"
    install_release broken --debug && exit 1
    expect_text "the outcome" "The earlier build runs again" /run/installer.log
    runs next
    expect "an object from before" kept "$(kubectl get configmap note -o 'jsonpath={.data.word}')"
fi

touch /run/enough && wait
expect "the flags" "$command" "$(grep ^ExecStart /etc/systemd/system/coracle.service)"
expect "the pods' processes" "$processes" "$(container_processes)"
expect "the sockets" "$sockets" "$(sockets)"
expect "the outcomes of $(wc -l </run/service.codes) requests to the Service" 0 "$(sort -u /run/service.codes)"
expect "the outcomes of $(wc -l </run/ingress.codes) requests to the ingress" 0 "$(grep -vxE '52|55|56' /run/ingress.codes | sort -u)"
step "connections to the ingress that broke: $(grep -cvx 0 /run/ingress.codes || true)"
expect "the demo, by name" Hello "$(inside shell 'wget -qO- demo' | cut -d' ' -f1)"
expect "kills for want of memory" "" "$(dmesg | grep 'Out of memory' || true)"

step "uninstalling"
su - pi -c 'sudo coracle uninstall'
expect "the volume" "started terminated finished started terminated finished" "$(diary)"
expect "what is left" "/var/lib/coracle storage" "$({ leftovers && ls /var/lib/coracle; } | xargs)"
