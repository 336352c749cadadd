//! The pod and network tests once more, on a node with foreign parts. `Cluster::up` goes by these modules' names.

#![allow(clippy::duplicate_mod, reason = "that is the purpose")]

#[path = "."]
mod on_containerd {
    mod isolation;
    mod pod_environment;
    mod pods;
    mod streams;
    mod volumes;
}

#[path = "."]
mod with_cni {
    mod dns;
    mod ingress;
    mod services;
}

#[path = "."]
mod on_containerd_with_cni {
    mod pod_environment;
}
