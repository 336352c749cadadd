# shellcheck shell=sh
# What the kernel of a development machine may lack, on an installed server: the systemd cgroup driver, SCTP and legacy
# iptables. Also a reboot's stop of pods with the server down, and the uninstaller's --purge.

iptables-legacy -P FORWARD DROP
install_release good --kubelet-arg=cgroup-driver=systemd
cure='iptables-legacy -I FORWARD -i coracle+ -j ACCEPT; iptables-legacy -I FORWARD -o coracle+ -j ACCEPT'
expect_text "the installer's warning" "$cure" /run/installer.log
has_warned() { kubectl get events --field-selector reason=FirewallDropsPodTraffic | grep 'FORWARD of iptables-legacy'; }
eventually has_warned

coracle image import inputs/busybox.tar
kubectl apply -f tests/vm/sctp.yaml
kubectl wait --timeout=600s --for=condition=Ready pod/answerer pod/asker

slice=kubepods-burstable-pod$(kubectl get pod asker -o 'jsonpath={.metadata.uid}' | tr - _).slice
limits() {
    systemctl show --value --property MemoryMax "$slice"
    cat "/sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/$slice/cpu.max"
    inside asker 'cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max'
}
expect "the pod's slice" active "$(systemctl is-active "$slice")"
expect "its limits and its container's" "50331648 70000 100000 50331648 70000 100000" "$(limits | xargs)"
systemctl daemon-reload
systemctl restart coracle
expect "those after a reload and a restart" "50331648 70000 100000 50331648 70000 100000" "$(limits | xargs)"

address=$(kubectl get service answerer -o 'jsonpath={.spec.clusterIP}')
ask="chroot /host socat -u SCTP-CONNECT:$address:99,connect-timeout=10 -"
is_answered() { [ "$("$@")" = answerer ]; }
eventually is_answered socat -u "SCTP-CONNECT:$address:99,connect-timeout=10" -
step "SCTP reaches the Service from the node"
expect "SCTP from a pod, while the firewall drops" dropped "$(inside asker "$ask 2>/dev/null || echo dropped")"
eval "$cure"
expect "SCTP from a pod, after the cure" answerer "$(inside asker "$ask")"
expect "SCTP to a node port" answerer "$(socat -u SCTP-CONNECT:10.42.0.1:30099,connect-timeout=10 -)"

systemctl stop coracle
systemctl stop coracle-pods
expect "a pod that was stopped while the server was down" terminated "$(cat /srv/answerer)"
systemctl start coracle
kubectl wait --timeout=600s --for=condition=Ready pod/answerer pod/asker

coracle uninstall --purge
expect "what is left" "" "$(leftovers)"
