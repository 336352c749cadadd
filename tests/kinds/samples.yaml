# A valid object for each resource that can be created, by its plural. The test adds the version and kind, and a name
# where there is none. A key such as events.events.k8s.io is for one group alone.
pods:
  spec: &podSpec {containers: [{name: main, image: sample}]}
podtemplates:
  template: &template {metadata: {labels: {app: sample}}, spec: *podSpec}
replicationcontrollers: {spec: {template: *template}}
bindings: {target: {name: node}}
configmaps: {data: {key: value}}
endpoints: {subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]}
events: {involvedObject: {kind: Pod, namespace: samples, name: sample}}
limitranges: {spec: {limits: [{type: Container, max: {cpu: 1}}]}}
namespaces: {}
nodes: {}
persistentvolumeclaims: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
persistentvolumes: {spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /sample}}}
resourcequotas: {spec: {hard: {count/widgets.example.com: 1}}}
secrets: {stringData: {key: value}}
serviceaccounts: {}
services: {spec: {ports: [{port: 80}]}}

apiservices:
  metadata: {name: v1.example.com}
  spec: {group: example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 10}
controllerrevisions: {revision: 1, data: {key: value}}
daemonsets: &workload
  spec: {selector: {matchLabels: {app: sample}}, template: *template}
deployments: *workload
replicasets: *workload
statefulsets: *workload
events.events.k8s.io:
  eventTime: "2025-01-01T00:00:00.000000Z"
  type: Normal
  reason: Sampled
  action: Sample
  reportingController: example.com/sampler
  reportingInstance: one
  regarding: {kind: Pod, namespace: samples, name: sample}

selfsubjectreviews: {}
tokenreviews: {spec: {token: sample}}
localsubjectaccessreviews: &review
  spec: {user: sample, resourceAttributes: &access {verb: get, resource: pods, namespace: samples}}
subjectaccessreviews: *review
selfsubjectaccessreviews: {spec: {resourceAttributes: *access}}
selfsubjectrulesreviews: {spec: {namespace: samples}}

horizontalpodautoscalers: {spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: sample}}}
jobs: &job
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: sample}]}}}
cronjobs: {spec: {schedule: "@daily", jobTemplate: *job}}
certificatesigningrequests:
  spec:
    signerName: example.com/sample
    usages: [client auth]
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHUU1FUUNBUUF3RVRFUE1BMEdBMVVFQXd3R2MyRnRjR3hsTUNvd0JRWURLMlZ3QXlFQVEwdXJjUmw3b0pDRApRQ1hlUEJiNnJrOEtuQmd2aG9zNm9YU1BMQjU5b2I2Z0FEQUZCZ01yWlhBRFFRRFkwSUJxOGtsSXJJd1Q4bnBpCkJMdUQyR2xCU0w2a05kUGYwd2xMSVV1MVE5RmJHcExVUjkvUHliWTdxaHp2dFZyeXliWW5QRCtRbUg0c0dlQ3QKdjgwRwotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
clustertrustbundles:
  spec:
    trustBundle: |
      -----BEGIN CERTIFICATE-----
      MIIBPjCB8aADAgECAhRSp4Z2eQEV6vkUogv/WtCRsxG1ezAFBgMrZXAwFDESMBAG
      A1UEAwwJc2FtcGxlLWNhMCAXDTI2MTIyNTExMDY0NloYDzIxMjYxMjAxMTEwNjQ2
      WjAUMRIwEAYDVQQDDAlzYW1wbGUtY2EwKjAFBgMrZXADIQA/t33+J3ybGvKga4fb
      l+z3UIISwOQA7HPBh3o005cdg6NTMFEwHQYDVR0OBBYEFApkCC+iCf5nJzDigGmg
      SmWB4JyXMB8GA1UdIwQYMBaAFApkCC+iCf5nJzDigGmgSmWB4JyXMA8GA1UdEwEB
      /wQFMAMBAf8wBQYDK2VwA0EAyGk14olzAp1czMSSiYfIk1zP4lNUMp3kgyl0tXyo
      /Yw+eN/xaDUn9q0iUAGCq9w81bcNChr4zG1BQ3eemqY/AA==
      -----END CERTIFICATE-----

ingressclasses: {spec: {controller: example.com/sample}}
ingresses: {spec: {defaultBackend: {service: {name: sample, port: {number: 80}}}}}
ipaddresses: {metadata: {name: 198.51.100.1}, spec: {parentRef: {group: example.com, resource: widgets, name: sample}}}
networkpolicies: {spec: {podSelector: {}}}
servicecidrs: {spec: {cidrs: [198.51.100.0/24]}}
endpointslices: {addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}]}
poddisruptionbudgets: {spec: {minAvailable: 1}}

clusterroles: &role {rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
roles: *role
clusterrolebindings: &binding {roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: sample}]}
rolebindings: *binding

csidrivers: {spec: {}}
csinodes: {spec: {drivers: [{name: example.com, nodeID: one}]}}
csistoragecapacities: {storageClassName: sample}
storageclasses: {provisioner: example.com}
volumeattachments: {spec: {attacher: example.com, nodeName: node, source: {persistentVolumeName: sample}}}
volumeattributesclasses: {driverName: example.com, parameters: {key: value}}

mutatingwebhookconfigurations: &webhooks
  webhooks:
    - name: sample.example.com
      clientConfig: {service: {namespace: samples, name: sample}}
      sideEffects: None
      admissionReviewVersions: [v1]
validatingwebhookconfigurations: *webhooks
validatingadmissionpolicies:
  spec:
    matchConstraints:
      resourceRules: [{apiGroups: [example.com], apiVersions: [v1], resources: [widgets], operations: [CREATE]}]
    validations: [{expression: object.spec.size < 5}]
validatingadmissionpolicybindings: {spec: {policyName: sample, validationActions: [Deny]}}
customresourcedefinitions:
  metadata: {name: widgets.example.com}
  spec:
    group: example.com
    scope: Namespaced
    names: {plural: widgets, kind: Widget}
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]

priorityclasses: {value: 10}
leases: {spec: {holderIdentity: sample}}
runtimeclasses: {handler: sample}
deviceclasses: {spec: {selectors: [{cel: {expression: device.driver == "example.com"}}]}}
resourceclaims: &claim
  spec: {devices: {requests: [{name: one, exactly: {deviceClassName: sample}}]}}
resourceclaimtemplates: {spec: *claim}
resourceslices: {spec: {driver: example.com, allNodes: true, pool: {name: one, resourceSliceCount: 1}}}
flowschemas: {spec: {priorityLevelConfiguration: {name: catch-all}}}
prioritylevelconfigurations: {spec: {type: Limited, limited: {limitResponse: {type: Reject}}}}
