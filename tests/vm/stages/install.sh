# shellcheck shell=sh disable=SC2016
# A new machine: the installer, the demo, isolation and limits, and a restart. The reboot is judged by the next stage.

step "installing"
awkward='/etc/coracle/a "b" %h $HOME \n.yaml'
install_release good "--kubelet-arg pod-max-pids=30 --write-kubeconfig '$awkward'"
test -s "$awkward"
expect "the service" "active enabled" "$(systemctl is-active coracle) $(systemctl is-enabled coracle)"
expect "the kubeconfig" "pi 600" "$(stat -c '%U %a' /home/pi/.kube/config)"
expect "the node, as the user sees it" "edge Ready" "$(su - pi -c 'kubectl get nodes --no-headers' | awk '{ print $1, $2 }')"

coracle image import inputs/busybox.tar
kubectl apply -f images/demo.yaml -f tests/vm/pods.yaml
kubectl wait --timeout=900s --for=condition=Ready pod/shell pod/confined pod/recorder
kubectl rollout status --timeout=900s deployment/demo
eventually ask_ingress
expect "the demo, through the ingress" Hello "$(cut -d' ' -f1 /run/last-try)"
expect "the demo, by name" Hello "$(inside shell 'wget -qO- demo' | cut -d' ' -f1)"

expect "isolation, of the first process and of an exec" "1000 0000000000000000 1 2 read-only no-unshare sleep" "$(inside confined '
    for line in Uid CapEff NoNewPrivs Seccomp; do grep -h ^$line: /proc/1/status /proc/self/status | cut -f2 | uniq; done
    touch /tmp/new 2>/dev/null || echo read-only
    unshare -U true 2>/dev/null || echo no-unshare
    cat /proc/1/comm')"
expect "devices, and the pod's own cgroup" "allowed denied 0::/ read-only" "$(inside shell '
    for device in "1 3" "1 11"; do rm -f /dev/x; mknod /dev/x c $device; (: >/dev/x) 2>/dev/null && echo allowed || echo denied; done
    cat /proc/self/cgroup; (echo max >/sys/fs/cgroup/memory.max) 2>/dev/null || echo read-only')"
kubectl wait --timeout=600s '--for=jsonpath={.status.containerStatuses[0].state.terminated.reason}=OOMKilled' pod/greedy

limits() { find /sys/fs/cgroup/kubepods \( -name '*.max' -o -name cgroup.subtree_control \) -exec grep . {} + | sort | cksum; }
kubectl delete pod greedy
has_six_pods() { [ "$(find /sys/fs/cgroup/kubepods -type d -name 'pod*' | wc -l)" = 6 ]; }
eventually has_six_pods
processes=$(container_processes) limits=$(limits)
expect "the unit's processes" coracle "$(xargs -I{} cat /proc/{}/comm </sys/fs/cgroup/system.slice/coracle.service/cgroup.procs | grep ^coracle)"
systemctl daemon-reload
systemctl stop coracle
systemctl daemon-reexec
expect "limits, after systemd has reloaded with the server stopped" "$limits" "$(limits)"
systemctl start coracle
expect "the pods' processes, after a restart" "$processes" "$(container_processes)"
expect "memory, CPU and processes" "50331648 70000 100000 limited" "$(inside shell '
    cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max
    (for i in $(seq 40); do sleep 999 >/dev/null & done) 2>/dev/null || echo limited')"
expect "the recorder" started "$(cat /var/lib/coracle/storage/pvc-*/log)"
step "memory, in MiB: $(free -m | awk '/^Mem/ { print $2 " in all, " $7 " available" }')"

# It stops after Coracle's units. What runs then would hold the shutdown up.
systemd-run --quiet --unit=witness --property=Before=coracle.service --property=RemainAfterExit=yes \
    --property='ExecStop=/bin/sh -c "find /sys/fs/cgroup/kubepods -name cgroup.procs -not -path *holder* | xargs cat >/srv/left"' true
