- object: {apiVersion: v1, kind: Namespace}
  cases:
    - has: {spec.finalizers: [kubernetes], status.phase: Active}
      cells: {Status: Active}
    - set: {metadata.name: a.b}
      causes: ["metadata.name: Invalid"]
    - update: {spec.finalizers: null}
      has: {spec.finalizers: [kubernetes]}
