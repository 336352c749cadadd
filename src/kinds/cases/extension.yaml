- object:
    apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    spec:
      matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], resources: ["*"], operations: [CREATE]}]}
      variables: [{name: size, expression: object.spec.replicas}]
      validations: [{expression: variables.size < 5, messageExpression: "'too many: ' + string(variables.size)"}]
  cases:
    - {set: {spec.validations.0.expression: variables.size}, causes: ["spec.validations[0].expression: Invalid"]}
    - {set: {spec.validations.0.expression: params.most > 1}, causes: ["spec.validations[0].expression: Invalid"]}
    - set: {spec.validations.0.expression: params.most > 1, spec.paramKind: {apiVersion: v1, kind: ConfigMap}}
    - set: {spec.validations.0.expression: request.name.startsWith(1)}
      causes: ["spec.validations[0].expression: Invalid"]
    - {stored: {spec.validations.0.expression: request.name.startsWith(1)}, update: {spec.failurePolicy: Ignore}}
    - set: {spec.matchConstraints.resourceRules.0.resources: [pods/*, pods/log]}
      causes: ["spec.matchConstraints.resourceRules[0].resources[1]: Invalid"]

- object:
    apiVersion: admissionregistration.k8s.io/v1
    kind: MutatingWebhookConfiguration
    webhooks:
      - name: hook.example.com
        clientConfig: {url: "https://[2001:db8::1]:8443/hook"}
        sideEffects: None
        admissionReviewVersions: [v1]
  cases:
    - {set: {webhooks.0.clientConfig.url: "https://me@example.com"}, causes: ["webhooks[0].clientConfig.url: Invalid"]}
    - {set: {webhooks.0.clientConfig.url: "https://example.com:x"}, causes: ["webhooks[0].clientConfig.url: Required"]}

- object:
    apiVersion: resource.k8s.io/v1
    kind: ResourceClaim
    spec: {devices: {requests: [{name: gpu, firstAvailable: [{name: big, deviceClassName: gpu}]}]}}
  cases:
    - set: {spec.devices.constraints: [{requests: [gpu/big, gpu/small], matchAttribute: example.com/bus}]}
      causes: ["spec.devices.constraints[0].requests[1]: Invalid"]
    - set: {spec.devices.requests.0.firstAvailable.0.selectors: [{cel: {expression: device.driver}}]}
      causes: ["spec.devices.requests[0].firstAvailable[0].selectors[0].cel.expression: Invalid"]
    - set:
        spec.devices.requests.0.firstAvailable.0.selectors:
          - cel: {expression: "device.attributes['a.io'].model.matches('^x') && device.capacity['a.io'].all(c, c != '')"}
          - cel: {expression: "device.capacity.all(a, device.capacity.all(b, device.capacity.all(c, device.capacity.all(d, true))))"}
      causes: ["spec.devices.requests[0].firstAvailable[0].selectors[1].cel.expression: Forbidden"]
    - via: status
      update: &allocated
        status.allocation.devices.results: [{request: gpu/big, driver: example.com, pool: a, device: one}]
        status.devices: [{driver: example.com, pool: a, device: one}]
      cells: {State: allocated}
    - {via: status, stored: *allocated, update: {status.allocation: null}, has: {status.devices: null}}
    - via: status
      update: {status.reservedFor: [{resource: pods, name: web, uid: one}]}
      causes: ["status.reservedFor: Forbidden"]

- object:
    apiVersion: flowcontrol.apiserver.k8s.io/v1
    kind: PriorityLevelConfiguration
    spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}
  cases:
    - cells: {Queues: 64, HandSize: 8}
    - {set: {metadata.name: catch-all}, causes: ["spec: Invalid"]}
    - set: {spec.limited.limitResponse.queuing.handSize: 11}
      causes: ["spec.limited.limitResponse.queuing.handSize: Invalid"]

- object: {apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/Disk}
  cases:
    - {update: {parameters: {a: b}}, causes: ["parameters: Forbidden"]}
    - set:
        allowedTopologies:
          - {matchLabelExpressions: [{key: zone, values: [a, b]}]}
          - {matchLabelExpressions: [{key: zone, values: [b, a]}]}
      causes: ["allowedTopologies[1].matchLabelExpressions: Duplicate"]

- object: {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: 5}
  cases:
    - {set: {metadata.name: system-mine}, causes: ["metadata.name: Forbidden"]}
    - set: {metadata.name: system-node-critical, value: 2000001000}
