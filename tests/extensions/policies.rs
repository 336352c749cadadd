use serde_json::json;

use super::merge;
use crate::support::{Cluster, eventually};

const POLICY: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: size}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules: [{apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE]}]
  matchConditions: [{name: limited, expression: "object.metadata.name != 'exempt'"}]
  variables: [{name: most, expression: int(params.data.most)}]
  validations:
  - expression: object.spec.replicas <= variables.most
    messageExpression: "'at most %d in %s'.format([variables.most, namespaceObject.metadata.name])"
    reason: Forbidden
  - expression: "!authorizer.serviceAccount('default', 'robot').group('').resource('secrets').check('get').allowed()"
    message: the robot may read secrets
  - expression: "!has(object.spec.replicaz)"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: size}
spec:
  policyName: size
  paramRef: {name: limits, parameterNotFoundAction: Deny}
  validationActions: [Deny]
"#;

#[test]
fn a_policy_judges_by_its_parameters_and_acts_by_its_binding() {
    let cluster = Cluster::api_only();
    cluster.apply(POLICY);
    let create = |name: &str, replicas: u8| {
        cluster.try_kubectl(&format!("create deployment {name} --image=web --replicas={replicas}"), "")
    };
    create("a", 1).fails_with(&["no params found"]);
    cluster.kubectl("create configmap limits --from-literal=most=2");
    create("a", 2).ok();
    create("exempt", 3).ok();
    create("b", 3)
        .fails_with(&["ValidatingAdmissionPolicy 'size' with binding 'size' denied request: at most 2 in default"]);
    cluster.kubectl("create clusterrolebinding robot --clusterrole=cluster-admin --serviceaccount=default:robot");
    create("b", 1).fails_with(&["the robot may read secrets"]);

    merge(&cluster, "validatingadmissionpolicybinding size", &json!({"spec": {"validationActions": ["Warn"]}})).ok();
    let warned = create("b", 3);
    assert!(warned.code == 0 && warned.stderr.contains("at most 2"), "{warned:?}");
    let checked = eventually("its types are checked", || {
        cluster.get("validatingadmissionpolicy size")["status"].get("typeChecking").cloned()
    });
    assert_eq!(checked["expressionWarnings"][0]["fieldRef"], "spec.validations[2].expression");
}
