use serde_json::{Value, json};

use super::{bearing, header, scratch, start, write};
use crate::support::{Cluster, Response, eventually};

const POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitManagedFields: true
rules:
- {level: None, nonResourceURLs: ['/api*', '/openapi*']}
- {level: Metadata, resources: [{resources: [secrets]}]}
- {level: RequestResponse, resources: [{resources: [configmaps]}], omitStages: [RequestReceived]}
";

#[test]
fn the_log_has_what_the_policy_asks_for_and_no_more() {
    let cluster = Cluster::unstarted();
    let (log, policy) = (scratch(&cluster, "logs/audit.log"), write(&cluster, "policy", POLICY));
    let cluster =
        start(cluster, "--api-only", &[&format!("audit-log-path={log}"), &format!("audit-policy-file={policy}")]);
    let events = || -> Vec<Value> {
        std::fs::read_to_string(&log).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let events_of = |response: &Response| -> Vec<Value> {
        events().into_iter().filter(|event| event["auditID"].as_str() == header(response, "audit-id")).collect()
    };
    let stages =
        |response: &Response| json!(events_of(response).iter().map(|event| &event["stage"]).collect::<Vec<_>>());

    cluster.kubectl("create secret generic hidden --from-literal classified=1");
    cluster.kubectl("create configmap shown --from-literal colour=red");
    let [received, secret, map] = &events()[..] else { panic!("{:?}", events()) };
    assert_eq!((&received["stage"], &secret["responseStatus"]["code"]), (&json!("RequestReceived"), &json!(201)));
    assert_eq!(
        secret["objectRef"],
        json!({"resource": "secrets", "namespace": "default", "name": "hidden", "apiVersion": "v1"})
    );
    assert!(!secret.to_string().contains("classified"));
    assert_eq!((&map["user"]["username"], &map["sourceIPs"]), (&json!("admin"), &json!(["127.0.0.1"])));
    assert_eq!([&map["requestObject"]["data"], &map["responseObject"]["data"]], [&json!({"colour": "red"}); 2]);
    assert!(map["responseObject"]["metadata"]["managedFields"].is_null());

    let forbidden = &events_of(&cluster.request("GET", "/api/v1/secrets").header("impersonate-user", "bob").send())[1];
    assert_eq!(forbidden["impersonatedUser"]["username"], "bob");
    assert_eq!(forbidden["annotations"]["authorization.k8s.io/decision"], "forbid");
    assert_eq!(forbidden["responseStatus"]["reason"], "Forbidden");
    let unknown = bearing(&cluster, "stolen", "GET", "/api/v1/secrets").send();
    assert_eq!(events_of(&unknown)[0]["responseStatus"]["code"], 401);
    let watch = cluster.request("GET", "/api/v1/configmaps?watch=1&timeoutSeconds=1").send();
    eventually("the watch's end is logged", || {
        (stages(&watch) == json!(["ResponseStarted", "ResponseComplete"])).then_some(())
    });
    assert_eq!(stages(&cluster.request("GET", "/api/v1/pods").send()), json!([]));
    assert!(!std::fs::read_to_string(&log).unwrap().contains("stolen"));
}
