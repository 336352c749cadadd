# shellcheck shell=sh
# Starts upstream's kubelet in a dev cluster's namespaces. Arguments: a folder for it, the server's authority, a token.
mkdir -p "$1/root" /var/lib/kubelet
mount --bind "$1/root" /var/lib/kubelet
cd "$1" || exit

# The kubelet would change these for the whole host: show it the values that it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    value=$(mktemp -p .)
    echo "${setting#*=}" >"$value"
    [ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$value" "/proc/sys/${setting%=*}"
done

export KUBECONFIG=bootstrap.conf
kubectl config set-cluster own --server=https://192.0.2.10:6443 --certificate-authority="$2"
kubectl config set-credentials own --token="$3"
kubectl config set-context own --cluster=own --user=own
kubectl config use-context own
cat >config.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
resolvConf: ""
failSwapOn: false
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
nodeStatusUpdateFrequency: 1s
syncFrequency: 2s
END
kubelet --config=config.yaml --bootstrap-kubeconfig=bootstrap.conf --kubeconfig=node.conf --hostname-override=upstream \
    --node-ip=192.0.2.10 >log 2>&1 </dev/null &
