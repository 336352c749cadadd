- object: {apiVersion: v1, kind: Secret, data: {a: YQ==}, stringData: {a: b}}
  cases:
    - has: {data: {a: Yg==}, stringData: null, type: Opaque}
    - set: {type: kubernetes.io/tls}
      causes: ["data[tls.crt]: Required", "data[tls.key]: Required"]
    - set: {immutable: true}
      update: {stringData: {c: d}}
      causes: ["data: Forbidden"]

- object: {apiVersion: v1, kind: ConfigMap, data: {a: b}}
  cases:
    - set: {binaryData: {a: YQ==, ..b: YQ==}}
      causes: ["data[a]: Invalid", "binaryData[..b]: Invalid"]
    - set: {metadata.finalizers: [mine]}
      causes: ["metadata.finalizers[0]: Invalid"]

- object: {apiVersion: v1, kind: LimitRange, spec: {limits: [{type: Container, max: {cpu: 2}, min: {cpu: 1}}]}}
  cases:
    - has: {spec.limits.0.defaultRequest.cpu: "2"}
    - set: {spec.limits.0.maxLimitRequestRatio.cpu: 3}
      causes: ["spec.limits[0].maxLimitRequestRatio[cpu]: Invalid"]

- object: {apiVersion: v1, kind: ResourceQuota, spec: {hard: {cpu: 1}}}
  cases:
    - set: {spec.scopes: [BestEffort], spec.hard.pods: 500m}
      causes: ["spec.scopes: Invalid", "spec.hard[pods]: Invalid"]

- object:
    apiVersion: events.k8s.io/v1
    kind: Event
    eventTime: "2025-01-01T00:00:00.000000Z"
    regarding: {kind: Pod, name: a, namespace: default}
    reportingController: example.com/a
    reportingInstance: a
    action: Start
    reason: Started
    type: Normal
    note: hello
  cases:
    - cells: {Object: pod/a, Message: hello, Source: "example.com/a, a"}
    - set: {deprecatedCount: 1, action: null}
      causes: ["count: Invalid", "action: Required"]
    - update: {note: other}
      causes: ["message: Invalid"]
