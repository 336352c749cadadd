use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

use super::trust_bundle::ServingTrust;
use super::*;
use crate::testing::*;

fn controller() -> SigningRequests {
    let authorities = Authorities::load_or_create(tempfile::tempdir().unwrap().path()).unwrap().into();
    SigningRequests { authorities, longest_life_seconds: 86_400 }
}

/// By the node `n`.
fn request(signer: &str, usage: &str, hosts: &[String], status: Value) -> Value {
    let mut parameters = CertificateParams::new(hosts).unwrap();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, "system:node:n");
    parameters.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    let pem = parameters.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let spec = json!({
        "signerName": format!("kubernetes.io/{signer}"), "usages": ["digital signature", usage],
        "request": BASE64_STANDARD.encode(pem), "username": "system:node:n", "expirationSeconds": 600,
    });
    cluster_object("certificates.k8s.io/v1/CertificateSigningRequest/r", json!({"spec": spec, "status": status}))
}

fn approved() -> Value {
    json!({"conditions": [{"type": "Approved", "status": "True", "lastUpdateTime": stamp(0)}]})
}

#[test]
fn a_signer_keeps_to_its_rules_and_a_request_goes_when_it_is_spent() {
    let (controller, host) = (controller(), ["n.example".to_owned()]);
    let cases = [
        ("kubelet-serving", "server auth", &host[..], true),
        ("kubelet-serving", "server auth", &[], false),
        ("kube-apiserver-client-kubelet", "client auth", &host, false),
        ("kube-apiserver-client", "server auth", &[], false),
        ("kube-apiserver-client", "client auth", &[], true),
    ];
    for (signer, usage, hosts, is_signed) in cases {
        let mut world = World::new(&[request(signer, usage, hosts, approved())]);
        let end = world.settle(&controller, &Key::cluster("r")).wake_at.unwrap();
        assert_eq!(conditions::holds(&world.objects[0]["status"], "Failed"), !is_signed, "{signer} {usage}");
        assert_eq!(end == at(600), is_signed);
        world.now = end.as_second();
        assert_eq!(summary(&world.plan(&controller, &Key::cluster("r"))), ["delete certificatesigningrequests/r"]);
    }
}

#[test]
fn a_node_is_approved_only_if_access_control_says_so() {
    let (controller, pending) = (controller(), request("kube-apiserver-client-kubelet", "client auth", &[], json!({})));
    for (allowed, expected) in [(true, vec!["update certificatesigningrequests/r approval"]), (false, vec![])] {
        let mut snapshot = Snapshot::from_objects(std::slice::from_ref(&pending));
        for question in controller.plan(&Key::cluster("r"), &snapshot, at(0)).questions {
            let is_allowed = allowed && question.path().contains("selfnodeclient");
            snapshot.answers.insert(question.path(), Ok(json!({"status": {"allowed": is_allowed}})));
        }
        assert_eq!(summary(&controller.plan(&Key::cluster("r"), &snapshot, at(0))), expected);
    }
}

#[test]
fn a_new_authority_takes_the_place_of_the_old_bundle() {
    let mut world = World::new(&[]);
    for authority in ["old", "new"] {
        world.settle(&ServingTrust(authority.into()), &Key::default());
        assert_eq!(Vec::from_iter(world.objects.iter().map(|it| &it["spec"]["trustBundle"])), [authority]);
    }
}
