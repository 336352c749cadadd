- object: &pod
    apiVersion: v1
    kind: Pod
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: "web:1", resources: {limits: {cpu: 1, memory: 1Gi}}}]
  cases:
    - has: {status.qosClass: Guaranteed, spec.containers.0.imagePullPolicy: IfNotPresent}
      cells: {Ready: 0/1, Status: Pending}
    - set: {spec.containers.0.image: "host:5000/web"}
      has: {spec.containers.0.imagePullPolicy: Always}
    - set: {spec.containers.0.image: "Not an image"}
      has: {spec.containers.0.imagePullPolicy: IfNotPresent}
    - set: {spec.containers.0.resources.requests: {cpu: 2, example.com/gpu: 1}}
      causes: ["spec.containers[0].resources.requests: Invalid", "spec.containers[0].resources.limits: Required"]
    - set: {spec.resources: {limits: {cpu: 2}}}
      has: {spec.resources.requests: {cpu: "1", memory: 1Gi}}
    - set: {spec.initContainers: [{name: web, image: a, livenessProbe: {exec: {command: [a]}}}]}
      causes: ["spec.initContainers[0].name: Duplicate", "spec.initContainers[0].livenessProbe: Forbidden"]
    - set: {spec.containers.0.lifecycle: {preStop: {sleep: {seconds: 31}}}}
      causes: ["spec.containers[0].lifecycle.preStop.sleep: Invalid"]
    - set: {spec.containers.0.env: [{name: A, value: a}, {name: A, value: b}]}
      warns: [hides previous definition]
    - set: {spec.hostNetwork: true, spec.securityContext.sysctls: [{name: net.a, value: "1"}]}
      causes: ["spec.securityContext.sysctls[0].name: Invalid"]
    - set: {spec.os.name: windows, spec.securityContext.runAsUser: 1}
      causes: ["spec.securityContext.runAsUser: Forbidden"]
    - set: {spec.dnsConfig.nameservers: [010.0.0.1]}
      warns: [non-standard IP address]
    - set: {metadata.annotations: {container.apparmor.security.beta.kubernetes.io/web: unconfined}}
      has: {spec.containers.0.securityContext.appArmorProfile: {type: Unconfined}}
    - set:
        spec.topologySpreadConstraints:
          - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {}, matchLabelKeys: [app]}
      has: {spec.topologySpreadConstraints.0.labelSelector.matchExpressions: [{key: app, operator: In, values: [web]}]}

    # Volumes. One that is faulty cannot be mounted, and one whose feature is off is dropped with its mounts.
    - set: {spec.volumes: [{name: v, hostPath: {path: /a/../b}}], spec.containers.0.volumeMounts: [{name: v, mountPath: /v}]}
      causes: ["spec.volumes[0].hostPath.path: Invalid", "spec.containers[0].volumeMounts[0].name: NotFound"]
    - set: {spec.volumes: [{name: v, image: {reference: a}}], spec.containers.0.volumeMounts: [{name: v, mountPath: /v}]}
      has: {spec.volumes: null, spec.containers.0.volumeMounts: null}
    - set: {spec.volumes: [{name: v, projected: {sources: [{clusterTrustBundle: {signerName: example.com/ca, path: ca}}]}}]}
      has: {spec.volumes.0.projected.sources.0.clusterTrustBundle.path: ca}
    - set: {spec.volumes: [{name: v, projected: {sources: [{clusterTrustBundle: {name: a, labelSelector: {}, path: ..a}}]}}]}
      causes:
        - "spec.volumes[0].projected.sources[0].clusterTrustBundle.labelSelector: Invalid"
        - "spec.volumes[0].projected.sources[0].clusterTrustBundle.path: Invalid"

    # Updates.
    - update: {spec.containers.0.image: "web:2", spec.activeDeadlineSeconds: 5, spec.tolerations: [{operator: Exists}]}
    - update: {spec.containers.0.resources.limits.memory: "1073741824"}
    - update: {spec.nodeSelector: {a: b}}
      causes: ["spec: Forbidden"]
    - set: {spec.schedulingGates: [{name: a}]}
      update: {spec.nodeSelector: {a: b}, spec.schedulingGates: null}
    - set: {spec.activeDeadlineSeconds: 5}
      update: {spec.activeDeadlineSeconds: 6}
      causes: ["spec.activeDeadlineSeconds: Invalid"]

- object: *pod
  cases:
    - via: resize
      update: {spec.containers.0.resources: {limits: {cpu: 2, memory: 1Gi}}, spec.hostname: ignored}
      has: {spec.containers.0.resources.requests.cpu: "2", spec.hostname: null}
    - via: resize
      update: {spec.containers.0.resources.limits.cpu: 2}
      causes: ["spec: Invalid"]
    - via: resize
      update: {spec.containers.0.resources.limits.ephemeral-storage: 1Gi}
      causes: ["spec: Forbidden"]
    - via: resize
      stored: {spec.containers.0.resources: {requests: {cpu: "1"}, limits: {cpu: "2"}}, status.qosClass: Burstable}
      update: {spec.containers.0.resources.limits: null}
      causes: ["spec.containers[0].resources.limits: Forbidden"]
      says: [resource limits cannot be removed]
    - via: ephemeralcontainers
      update: {spec.ephemeralContainers: [{name: debug, image: a, targetContainerName: web}]}
      has: {spec.ephemeralContainers.0.imagePullPolicy: Always}
    - via: ephemeralcontainers
      stored: {spec.ephemeralContainers: [{name: debug, image: a}]}
      update: {spec.ephemeralContainers: [{name: other, image: a, ports: [{containerPort: 1}]}]}
      causes: ["spec.ephemeralContainers: Forbidden", "spec.ephemeralContainers[0].ports: Forbidden"]
    - via: status
      update: {status.podIP: 10.0.0.1, status.qosClass: null}
      has: {status.podIPs: [{ip: 10.0.0.1}], status.qosClass: Guaranteed}
    - via: status
      update: {status.podIPs: [{ip: 10.0.0.1}, {ip: 10.0.0.2}]}
      causes: ["status.podIPs: Invalid"]
    - via: status
      set: {spec.restartPolicy: Never}
      stored: {status.containerStatuses: [{name: web, state: {terminated: {exitCode: 1}}}]}
      update: {status.containerStatuses.0.state: {running: {}}}
      causes: ["status.containerStatuses[0].state: Forbidden"]

- object:
    apiVersion: v1
    kind: ReplicationController
    spec: {template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}}
  cases:
    - has: {spec.selector: {app: web}, metadata.labels: {app: web}, spec.replicas: 1}
    - set: {spec.selector: {app: other}, spec.template.spec.restartPolicy: Never}
      causes: ["spec.template.metadata.labels: Invalid", "spec.template.spec.restartPolicy: NotSupported"]
    - via: status
      update: {status: {replicas: 1, availableReplicas: 1}}
      causes: ["status.availableReplicas: Invalid"]
