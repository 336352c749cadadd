mod ingress;
mod ingress_class;
mod network_policy;
mod service_addresses;

use coracle_api::json::Json;

use crate::Group;

pub const GROUP: Group = Group {
    name: "networking.k8s.io",
    kinds: &[
        ("v1/ingressclasses", &ingress_class::HOOKS),
        ("v1/ingresses", &ingress::HOOKS),
        ("v1/ipaddresses", &service_addresses::IP_ADDRESS),
        ("v1/networkpolicies", &network_policy::HOOKS),
        ("v1/servicecidrs", &service_addresses::SERVICE_CIDR),
    ],
    defaults: &[
        ("networking.v1.IngressClassParametersReference", |parameters| parameters.or_set("scope", "Cluster")),
        ("networking.v1.NetworkPolicyPort", |port| port.or_set("protocol", "TCP")),
        ("networking.v1.NetworkPolicySpec", network_policy::defaults),
    ],
};
