- object:
    apiVersion: apps/v1
    kind: Deployment
    spec: &workload
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: web}]}}
  cases:
    - set: {spec.selector: null}
      causes: ["spec.selector: Required", "spec.template.metadata.labels: Invalid"]
    - set: {spec.strategy.rollingUpdate: {maxSurge: 0%, maxUnavailable: 0}}
      causes: ["spec.strategy.rollingUpdate.maxUnavailable: Invalid"]
    - set: {metadata.name: a.b}
      warns: [DNS label]
    - update: {spec.selector: {matchExpressions: [{key: app, operator: Exists}]}}
      causes: ["spec.selector: Invalid"]
    - {via: status, update: {status: {replicas: 1, readyReplicas: 2}}, causes: ["status.readyReplicas: Invalid"]}
    - via: status
      stored: {status.collisionCount: 1}
      update: {status.collisionCount: null}
      causes: ["status.collisionCount: Invalid"]

- object: {apiVersion: apps/v1, kind: DaemonSet, spec: *workload}
  cases:
    - update: {spec.template.spec.hostNetwork: true}
      has: {metadata.annotations: {deprecated.daemonset.template.generation: "2"}}
    - update: {spec.minReadySeconds: 3, metadata.annotations: null}
      has: {metadata.annotations: {deprecated.daemonset.template.generation: "1"}}
    - set: {spec.updateStrategy.rollingUpdate.maxSurge: 1}
      causes: ["spec.updateStrategy.rollingUpdate.maxSurge: Invalid"]

- object: {apiVersion: apps/v1, kind: StatefulSet, spec: *workload}
  cases:
    - set:
        spec.template.spec.containers.0.volumeMounts: [{name: data, mountPath: /data}]
        spec.volumeClaimTemplates:
          - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
    - set: {spec.updateStrategy.rollingUpdate.maxUnavailable: 2}
      has: {spec.updateStrategy.rollingUpdate: {partition: 0}}
    - {update: {spec.serviceName: other}, causes: ["spec: Forbidden"]}

- object:
    apiVersion: batch/v1
    kind: Job
    metadata: {uid: one}
    spec: &job
      template: {spec: {restartPolicy: Never, containers: [{name: main, image: work}]}}
  cases:
    - has: {spec.selector.matchLabels: {batch.kubernetes.io/controller-uid: one}, metadata.labels.job-name: example}
      cells: {Status: Running, Completions: 0/1}
    - set: {spec.completionMode: Indexed, spec.completions: 5, spec.successPolicy.rules: [{succeededIndexes: "3,1"}]}
      causes: ["spec.successPolicy.rules[0].succeededIndexes: Invalid"]
    - {set: {spec.suspend: true}, update: {spec.template.spec.nodeSelector: {zone: a}}}
    - {update: {spec.template.spec.nodeSelector: {zone: a}}, causes: ["spec.template: Invalid"]}
    - via: status
      update: {status.conditions: [{type: Complete, status: "True"}]}
      causes: ["status.conditions: Invalid", "status.completionTime: Required", "status.startTime: Required"]
    - via: status
      set: {spec.completionMode: Indexed, spec.completions: 9, spec.backoffLimitPerIndex: 1}
      update: {status: {completedIndexes: "0,2-5", failedIndexes: "1,4"}}
      causes: ["status.failedIndexes: Invalid"]

- object: {apiVersion: batch/v1, kind: CronJob, spec: {schedule: "*/5 1-3,7 ? JAN-jun mon", jobTemplate: {spec: *job}}}
  cases:
    - set: {spec.schedule: "@every 1h30m", spec.timeZone: Etc/UTC}
    - {set: {spec.schedule: "0 0 * * 7"}, causes: ["spec.schedule: Invalid"]}
    - {set: {spec.schedule: "*/0 * * * *"}, causes: ["spec.schedule: Invalid"]}
    - {set: {spec.schedule: "TZ=UTC 0 0 * * *"}, causes: ["spec.schedule: Invalid"]}
    - {set: {spec.timeZone: europe/berlin}, causes: ["spec.timeZone: Invalid"]}

- object:
    apiVersion: autoscaling/v1
    kind: HorizontalPodAutoscaler
    spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
  cases:
    - cells: {Targets: "cpu: <unknown>/80%"}
    - set: {spec.targetCPUUtilizationPercentage: 0}
      causes: ["spec.metrics[0].resource.target.averageUtilization: Invalid"]
    - set: {metadata.annotations: {autoscaling.alpha.kubernetes.io/metrics: '[{"type": "Pods", "pods": 7}, 1]'}}
      causes:
        - "spec.metrics[0].pods.metric.name: Required"
        - "spec.metrics[0].pods.target.averageValue: Invalid"
        - "spec.metrics[1].type: Required"
        - "spec.metrics[1].type: NotSupported"

- object: {apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {minAvailable: 50%}}
  cases:
    - {set: {spec.maxUnavailable: 101%}, causes: ["spec: Invalid", "spec.maxUnavailable: Invalid"]}
