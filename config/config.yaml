# /etc/coracle/config.yaml: any flag of `coracle server`, without its dashes. These are the common ones, with their
# defaults. Files in config.yaml.d/ follow in the order of their names. Restart the server after a change.

# data-dir: /var/lib/coracle
# write-kubeconfig: /etc/coracle/coracle.yaml
# write-kubeconfig-mode: 600

## More names for the API's certificate.
# tls-san: []

## Fixed once the cluster exists. For dual stack, add an IPv6 range to each.
# cluster-cidr: 10.42.0.0/16
# service-cidr: 10.43.0.0/16
# cluster-domain: cluster.local

## Any of coredns, traefik, servicelb, local-storage and metrics-server.
# disable: []

## Such as max-pods=250.
# kubelet-arg: []

# snapshot-schedule-cron: 0 */12 * * *
# snapshot-retention: 5
# log-format: text
