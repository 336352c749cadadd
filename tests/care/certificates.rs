use super::Server;
use crate::support::eventually;

#[test]
fn certificates_are_renewed_while_the_server_runs() {
    let server = Server::started("certificate-lifetime: 20s");
    let (first, old) = (server.served("-serial"), server.write("old", server.read("kubeconfig")));
    eventually("the first certificates have expired", || (!server.accepts(&old)).then_some(()));
    assert_ne!(server.served("-serial"), first);
    eventually("the kubeconfig is fresh", || server.accepts(server.path("kubeconfig")).then_some(()));
    assert_eq!(server.read("log").matches("up and running").count(), 1);
}

#[test]
fn certificates_are_listed_and_rotated_on_demand() {
    let mut server = Server::started("");
    let table = server.coracle("certificate check").ok();
    let counts = ["request-header-ca ", "in 36", " years"].map(|part| table.matches(part).count());
    assert_eq!(counts, [1, 2, 3], "{table}");
    let (serial, kubeconfig) = (server.served("-serial"), server.read("kubeconfig"));
    server.coracle("certificate rotate --service api-server").ok();
    assert!(server.served("-serial") != serial && server.read("kubeconfig") == kubeconfig);
    server.coracle("certificate rotate").ok();
    assert!(server.read("kubeconfig") != kubeconfig && server.accepts(server.path("kubeconfig")));
    server.stop();
    assert_eq!(server.coracle("certificate check").ok().lines().count(), 4);
}

#[test]
fn old_kubeconfigs_outlast_a_rotation_of_the_authorities_unless_it_is_forced() {
    let mut server = Server::started("");
    let (old, issuer) = (server.write("old", server.coracle("kubeconfig").ok()), server.served("-issuer"));
    for _ in 0..2 {
        server.coracle("certificate rotate-ca").ok();
        server.start(&[]);
        assert!(
            server.served("-issuer") != issuer && server.accepts(&old) && server.accepts(server.path("kubeconfig"))
        );
    }
    let published = || server.kubectl("get configmap kube-root-ca.crt -o jsonpath={.data.ca\\.crt}");
    eventually("pods get the new bundle", || {
        (published() == server.read("data/server/tls/server-ca.crt").trim()).then_some(())
    });

    server.coracle("certificate rotate-ca --force").ok();
    server.start(&[]);
    assert!(!server.accepts(&old) && server.accepts(server.path("kubeconfig")));
    server.shell(&format!("sed -i 's/certificate-authority-data:.*/insecure-skip-tls-verify: true/' {old}"));
    server.coracle(&format!("kubectl --kubeconfig {old} get namespaces")).fails_with(&["logged in"]);
}

/// A root, and beneath it authorities with keys in the forms that k3s has.
const OWN_AUTHORITIES: &str = "mkdir -p $OUT; cd $OUT
    [ -e $ROOT.crt ] || openssl req -x509 -newkey rsa:2048 -nodes -subj /O=Example/CN=Root -keyout $ROOT.key -out $ROOT.crt
    openssl ecparam -name secp384r1 -genkey -out server-ca.key
    openssl genrsa -traditional -out client-ca.key 2048
    openssl genrsa -traditional -out service.key 2048
    for name in server-ca client-ca; do
        openssl req -x509 -key $name.key -subj /C=DE/O=Example/CN=$name-$$ -CA $ROOT.crt -CAkey $ROOT.key -days 20 -out $name.crt
        cat $ROOT.crt >> $name.crt
    done";

#[test]
fn the_users_own_authorities_are_adopted_and_can_be_replaced() {
    let mut server = Server::new("");
    let root = server.path("root");
    server.shell(&format!("OUT=data/server/tls ROOT={root}; {OWN_AUTHORITIES}"));
    server.start(&[]);
    assert!(server.read("log").contains("the authority server-ca is valid until"));
    let token = server.kubectl("create token default");
    let ask = format!(
        "curl -fsS --noproxy '*' --cacert {root}.crt -H 'Authorization: Bearer {token}' https://127.0.0.1:7443/openid/v1/jwks"
    );
    assert_eq!(server.shell(&ask).matches("RS256").count(), 1);

    server.shell(&format!(
        "OUT=next ROOT={root}; {OWN_AUTHORITIES}; mv client-ca.key right; cp server-ca.key client-ca.key"
    ));
    let rotate = format!("certificate rotate-ca --path {}", server.path("next"));
    server.coracle(&rotate).fails_with(&["next/client-ca.crt", "does not belong to the key"]);
    server.shell("mv next/right next/client-ca.key");
    let (old, issuer) = (server.write("old", server.read("kubeconfig")), server.served("-issuer"));
    assert!(server.coracle(&rotate).ok().contains("server-ca, client-ca, service.key"));
    server.start(&[]);
    assert!(server.served("-issuer") != issuer && server.accepts(&old));
    assert_eq!(server.shell(&ask).matches("RS256").count(), 2);
}
