- object: {apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, spec: {cidrs: [10.1.0.0/16]}}
  cases:
    - update: {spec.cidrs: [10.1.0.0/16, "fd00::/108"]}
    - {update: {spec.cidrs: [10.1.0.0/16, 10.2.0.0/16]}, causes: ["spec.cidrs: Invalid"]}
    - {update: {spec.cidrs: [10.2.0.0/16]}, causes: ["spec.cidrs[0]: Invalid"]}
    - {set: {spec.cidrs: [10.1.0.1/16, "FD00::/108"]}, causes: ["spec.cidrs[0]: Invalid", "spec.cidrs[1]: Invalid"]}

- object:
    apiVersion: networking.k8s.io/v1
    kind: IPAddress
    metadata: {name: "2001:db8::1"}
    spec: {parentRef: {resource: services, namespace: default, name: web}}
  cases:
    - cells: {ParentRef: services/default/web}
    - {set: {metadata.name: 10.0.0.01}, causes: ["metadata.name: Invalid"]}

- object:
    apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    spec: {egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8}}]}]}
  cases:
    - has: {spec.policyTypes: [Ingress, Egress]}
    - set: {spec.egress.0.to.0.ipBlock.except: [10.1.0.0/16, 10.0.0.0/8, "fd00::/64"]}
      causes: ["spec.egress[0].to[0].ipBlock.except[1]: Invalid", "spec.egress[0].to[0].ipBlock.except[2]: Invalid"]
    - {set: {spec.egress.0.ports: [{port: http, endPort: 90}]}, causes: ["spec.egress[0].ports[0].endPort: Invalid"]}

- object:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    spec:
      rules:
        - host: "*.example.com"
          http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}}]}
  cases:
    - {set: {spec.rules.0.host: 192.0.2.1}, causes: ["spec.rules[0].host: Invalid"]}
    - {set: {spec.rules.0.http.paths.0.path: /a/../b}, causes: ["spec.rules[0].http.paths[0].path: Invalid"]}

- object: {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4}
  cases:
    - set: {endpoints: [{addresses: ["2001:db8::1", 127.0.0.1]}]}
      causes: ["endpoints[0].addresses: Invalid", "endpoints[0].addresses[1]: Invalid"]
