use std::process::Command;

use base64::prelude::*;

use super::*;
use crate::support::run;

/// Asks for a certificate, as `requester`. What is returned waits for it, and says whom the API takes its holder for.
fn request(
    cluster: &Cluster,
    name: &str,
    signer: &str,
    subject: &str,
    requester: &str,
) -> impl Fn(&Cluster) -> String + use<> {
    let (key, certificate, name) =
        (cluster.scratch(&format!("{name}.key")), cluster.scratch(&format!("{name}.crt")), name.to_owned());
    let arguments = ["req", "-new", "-newkey", "rsa:2048", "-nodes", "-subj", subject, "-keyout"];
    let pem = run(Command::new("openssl").args(arguments).arg(&key), b"").ok();
    let spec = json!({"signerName": format!("kubernetes.io/{signer}"), "usages": ["digital signature", "client auth"], "request": BASE64_STANDARD.encode(pem)});
    let object = json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": name}, "spec": spec});
    cluster.try_kubectl(&format!("create -f - {requester}"), &object.to_string()).ok();
    move |cluster| {
        let issued = eventually("it is signed", || {
            Some(read(cluster, &format!("csr {name}"), "{.status.certificate}")).filter(|it| !it.is_empty())
        });
        std::fs::write(&certificate, BASE64_STANDARD.decode(issued).unwrap()).unwrap();
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let request =
            cluster.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews").anonymously().json(&review);
        let answer =
            request.with(&["--cert", certificate.to_str().unwrap(), "--key", key.to_str().unwrap()]).send().expect(201);
        format!("{} {}", answer["status"]["userInfo"]["username"], answer["status"]["userInfo"]["groups"])
            .replace('"', "")
    }
}

#[test]
fn an_approved_request_gives_a_certificate_with_every_group() {
    let cluster = without_kubelet();
    let identity = request(&cluster, "ada", "kube-apiserver-client", "/O=ops/O=dev/CN=ada", "");
    cluster.kubectl("certificate approve ada");
    assert_eq!(identity(&cluster), "ada [ops,dev,system:authenticated]");

    let _ = request(&cluster, "impostor", "kube-apiserver-client-kubelet", "/O=ops/CN=ada", "");
    cluster.kubectl("certificate approve impostor");
    expect(&cluster, "csr impostor", "{.status.conditions[*].type}{.status.certificate}", "Approved Failed");
}

#[test]
fn a_node_is_approved_once_its_requester_is_allowed() {
    let cluster = without_kubelet();
    cluster.kubectl("create clusterrolebinding ask --clusterrole=system:node-bootstrapper --user=joiner");
    let identity =
        request(&cluster, "node", "kube-apiserver-client-kubelet", "/O=system:nodes/CN=system:node:n", "--as=joiner");
    assert_eq!(read(&cluster, "csr node", "{.status}"), "{}");
    cluster.kubectl("create clusterrolebinding join --clusterrole=system:certificates.k8s.io:certificatesigningrequests:nodeclient --user=joiner");
    assert_eq!(identity(&cluster), "system:node:n [system:nodes,system:authenticated]");
}

#[test]
fn the_serving_authority_is_published_again_when_deleted() {
    let cluster = without_kubelet();
    let authority = std::fs::read_to_string(cluster.folder().join("data/server/tls/server-ca.crt")).unwrap();
    let bundles = "clustertrustbundles --field-selector=spec.signerName=kubernetes.io/kube-apiserver-serving";
    for _ in 0..2 {
        expect(&cluster, bundles, "{.items[*].spec.trustBundle}", authority.trim());
        cluster.kubectl(&format!("delete {bundles} --wait=false"));
    }
}
