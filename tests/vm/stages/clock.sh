# shellcheck shell=sh
# A machine with no battery: a first start in 1970, then jumps of years both ways, and a restart back in 1970.
# It asks with curl, since kubectl is slow to start in an emulator.

for package in /srv/packages/*.deb; do dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C /; done
ln -s /project/inputs/coracle /project/inputs/kubectl /usr/local/bin
export KUBECONFIG=/etc/coracle/kubeconfig
server=https://127.0.0.1:6443 pods=/api/v1/namespaces/default/pods batch=/apis/batch/v1/namespaces/default

serve() {
    systemd-run --quiet --collect --unit=coracle --service-type=notify --property=KillMode=process \
        coracle server --write-kubeconfig $KUBECONFIG
}
ask() { # PATH CURL_ARGUMENT...
    sed -n 's/.*client-.*-data: //p' $KUBECONFIG | base64 -d >/run/admin.pem
    url=$server$1
    shift
    curl -fsS --cacert /var/lib/coracle/server/tls/server-ca.crt --cert /run/admin.pem "$url" "$@"
}
create() { ask "$1" --output /dev/null --header 'Content-Type: application/yaml' --data-binary "$2"; }
shows() { ask "$1" | grep -q "$2"; } # PATH PATTERN
spec() { echo "{restartPolicy: $1, containers: [{name: main, image: 'busybox:test', command: [$2]}]}"; }
steady_pod() { ask $pods/steady | grep -oE '"(uid|containerID|deletionTimestamp)":"[^"]*"|"ready":[a-z]*' | xargs; }
pod_is_trusted() {
    account=/proc/$(pgrep -f '^sleep 99999')/root/var/run/secrets/kubernetes.io/serviceaccount
    curl -fsS --cacert "$account/ca.crt" --header "Authorization: Bearer $(cat "$account/token")" $server/api
}
seconds() { cut -d. -f1 /proc/uptime; }

recovers() {
    year=$(date +%Y)
    eventually pod_is_trusted
    step "$year: TLS and the pod's token work"
    eventually shows /apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/edge "\"renewTime\":\"$year"
    eventually shows $batch/cronjobs/tick "\"lastScheduleTime\":\"$year"
    step "$year: the node's lease and the CronJob go on"
    jobs=$(ask $batch/jobs | grep -o '"name":"tick-' | wc -l) most=$((most + 2))
    step "$year: $jobs Jobs so far"
    [ "$jobs" -le $((most + ($(seconds) - began) / 60)) ]
    expect "$year: the pod" "$steady" "$(steady_pod)"
    expect "$year: the node's taints" 0 "$(ask /api/v1/nodes/edge | grep -c '"taints"')"
}

date --set=1970-01-02 >/dev/null
serve
coracle image import inputs/busybox.tar
began=$(seconds) most=0
create $pods "{metadata: {name: steady}, spec: $(spec Always "sleep, '99999'")}"
# Its Jobs are held, so that they can be counted and cost nothing.
create $batch/cronjobs "{metadata: {name: tick}, spec: {schedule: '* * * * *',
    jobTemplate: {spec: {suspend: true, template: {spec: $(spec Never sh)}}}}}"
eventually shows $pods/steady '"ready":true'
steady=$(steady_pod)
recovers

for date in 2026-06-01 2041-06-01 2027-06-01; do
    date --set=$date >/dev/null
    recovers
done

systemctl stop coracle
date --set=1970-01-02 >/dev/null
serve
recovers
