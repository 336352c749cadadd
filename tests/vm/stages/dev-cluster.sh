# shellcheck shell=sh
# A dev cluster on cgroup v2, with what a development machine may lack: AppArmor, huge pages and NFS.

apt-get update -qq && apt-get install -y -qq nftables >/dev/null
ln -s /project/inputs/coracle /project/inputs/kubectl /usr/local/bin
echo 4 >/proc/sys/vm/nr_hugepages
# Like a login session: a cgroup that has processes of its own. systemd knows nothing of hugetlb.
session=/sys/fs/cgroup/session
systemctl set-property --runtime stage.service CPUWeight=100
echo '+cpu +hugetlb +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
mkdir $session && echo $$ >$session/cgroup.procs

kubectl() { coracle dev exec demo -- kubectl "$@"; }
containers() { kubectl get pods -o 'jsonpath={.items[*].status.containerStatuses[*].containerID}'; }
special() { kubectl exec special -c "$1" -- sh -c "$2" 2>&1 | xargs; }

echo 'install nft_masq /bin/false' >/etc/modprobe.d/missing.conf
expect "a missing module" CONFIG_NFT_MASQ "$(coracle dev up demo --offline 2>&1 | grep -om1 'CONFIG_[A-Z_]*')"
expect "the same, to coracle check" CONFIG_NFT_MASQ "$(coracle check 2>&1 | grep ^problem | grep -o 'CONFIG_[A-Z_]*')"
rm /etc/modprobe.d/missing.conf

CORACLE=/usr/local/bin/coracle scripts/demo --offline
coracle dev import demo inputs/busybox.tar

echo 'profile no-tmp flags=(attach_disconnected) { file, network, signal, deny /tmp/** w, }' | apparmor_parser --replace --skip-cache
mkdir /export && mount -t tmpfs export /export
coracle dev exec demo -- unshare --mount sh -ec 'mount -t nfsd nfsd /proc/fs/nfsd
    exportfs -o rw,fsid=0,no_root_squash,no_subtree_check 192.0.2.10:/export
    rpc.mountd --no-nfs-version 3
    rpc.nfsd --no-nfs-version 3 --grace-time 10 --lease-time 10 1'
kubectl apply -f tests/vm/special.yaml
kubectl wait --for=condition=Ready pod/special --timeout=600s
expect "the default profile" "coracle-default (enforce) coracle-default (enforce)" "$(special usual 'cat /proc/1/attr/current /proc/self/attr/current')"
expect "a local profile" "denied" "$(special own 'touch /tmp/new 2>/dev/null || echo denied')"
expect "huge pages" "4194304 hugetlbfs" "$(special usual 'cat /sys/fs/cgroup/hugetlb.2MB.max; grep " /huge " /proc/mounts | cut -d" " -f3')"
expect "a file over NFS" "nfs4 shared" "$(special usual 'echo shared >/remote/note; grep " /remote " /proc/mounts | cut -d" " -f3') $(cat /export/note)"
kubectl patch pod special --subresource=resize -p '{"spec": {"containers": [{"name": "usual", "resources": {"limits": {"memory": "80Mi"}}}]}}'
kubectl wait '--for=jsonpath={.status.containerStatuses[?(@.name=="usual")].resources.limits.memory}=80Mi' pod/special --timeout=300s
expect "a new limit" 83886080 "$(special usual 'cat /sys/fs/cgroup/memory.max')"

before=$(containers)
coracle dev restart demo
coracle dev restart demo --kill
expect "the Service by name, after two restarts" Hello "$(special own 'wget -qO- demo' | sed 's/ from demo-.*//')"
expect "the containers" "$before" "$(containers)"
kubectl delete pod special
expect "the export, after its pod" shared "$(cat /export/note)"

coracle dev down demo
expect "cgroups left" "" "$(find $session -mindepth 1 -type d)"
