- object: {apiVersion: v1, kind: Service, spec: {clusterIP: 10.43.0.9, ports: [{port: 80}]}}
  cases:
    - has: {spec.ports.0.targetPort: 80, spec.clusterIPs: [10.43.0.9]}
    - set: {spec.ports: [{port: 80}, {name: b, port: 80, nodePort: 30000}]}
      causes: ["spec.ports[0].name: Required", "spec.ports[1]: Duplicate", "spec.ports[1].nodePort: Forbidden"]
    - set: {spec.externalIPs: [127.0.0.1]}
      causes: ["spec.externalIPs[0]: Invalid"]
    - set: {spec.clusterIP: None, spec.type: NodePort}
      causes: ["spec.clusterIPs[0]: Invalid"]
    - update: {spec.clusterIP: null, spec.clusterIPs: null}
      has: {spec.clusterIP: 10.43.0.9}
    - update: {spec.clusterIP: 10.43.0.8}
      causes: ["spec.clusterIPs[0]: Invalid"]
    - update: {spec.type: ExternalName, spec.externalName: example.com.}
      has: {spec.clusterIPs: null, spec.internalTrafficPolicy: null}
    - via: status
      update: {status.loadBalancer.ingress: [{ip: 192.0.2.1}]}
      causes: ["status.loadBalancer.ingress: Forbidden"]

- object:
    apiVersion: v1
    kind: Endpoints
    subsets: [{addresses: [{ip: "fd00::1"}, {ip: 10.0.0.1}], ports: [{name: a, port: 1}, {name: b, port: 2}]}]
  cases:
    - cells: {Endpoints: "[fd00::1]:1,10.0.0.1:1,[fd00::1]:2 + 1 more..."}
    - set: {subsets.0.addresses.0.ip: "fe80::1"}
      causes: ["subsets[0].addresses[0].ip: Invalid"]

- object: {apiVersion: v1, kind: Node, spec: {podCIDR: 10.42.0.0/24}}
  cases:
    - has: {spec.podCIDRs: [10.42.0.0/24]}
    - update: {spec.podCIDR: 10.42.1.0/24}
      causes: ["spec.podCIDRs: Forbidden"]
    - set: {spec.taints: [{key: a, effect: NoExecute}, {key: a, effect: NoExecute}]}
      causes: ["metadata.taints[1]: Duplicate"]
