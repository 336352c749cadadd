//! What each built-in signer will sign.

use coracle_pki::{Authorities, Authority, SigningRequest};

#[derive(Clone, Copy, PartialEq)]
pub enum Signer {
    Client,
    KubeletClient,
    KubeletServing,
}

impl Signer {
    pub fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("kubernetes.io/")? {
            "kube-apiserver-client" => Some(Self::Client),
            "kube-apiserver-client-kubelet" => Some(Self::KubeletClient),
            "kubelet-serving" => Some(Self::KubeletServing),
            _ => None,
        }
    }

    pub fn authority(self, all: &Authorities) -> &Authority {
        if self == Self::KubeletServing { &all.server } else { &all.client }
    }

    pub fn check(self, request: &SigningRequest, usages: &[&str]) -> Result<(), String> {
        let purpose = if self == Self::KubeletServing { "server auth" } else { "client auth" };
        let allowed = [purpose, "digital signature", "key encipherment"];
        let needed = &allowed[..if self == Self::Client { 1 } else { 2 }];
        let is_node = request.organizations == ["system:nodes"] && request.common_name.starts_with("system:node:");
        let problem = match self {
            _ if usages.iter().any(|it| !allowed.contains(it)) || needed.iter().any(|it| !usages.contains(it)) => {
                return Err(format!("the usages must include {needed:?}, and be among {allowed:?}"));
            }
            Self::Client => return Ok(()),
            _ if !is_node => "the subject must be O=system:nodes, CN=system:node:NAME",
            Self::KubeletClient if request.hosts + request.other_names > 0 => "subjectAltNames are not allowed",
            Self::KubeletServing if request.hosts == 0 || request.other_names > 0 => {
                "subjectAltNames are required, and must be DNS names or IP addresses"
            }
            _ => return Ok(()),
        };
        Err(problem.into())
    }
}
