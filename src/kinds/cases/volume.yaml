- object:
    apiVersion: v1
    kind: PersistentVolume
    spec: {accessModes: [ReadWriteMany, ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: a, volumeHandle: b}}
  cases:
    - cells: {Access Modes: "RWO,RWX", Reclaim Policy: Retain, Status: Pending}
    - set: {spec.csi.nodePublishSecretRef: {name: a.b, namespace: a.b}, spec.csi.nodeStageSecretRef: {}}
      causes: ["spec.csi.nodePublishSecretRef.namespace: Invalid"]
    - set: {spec.local.path: /a}
      causes: ["spec.csi: Forbidden", "spec.nodeAffinity: Required"]
    - update: {spec.csi.controllerExpandSecretRef: {name: a, namespace: b}}
    - update: {spec.csi.volumeHandle: c}
      causes: ["spec.persistentvolumesource: Forbidden"]

- object:
    apiVersion: v1
    kind: PersistentVolumeClaim
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}
  cases:
    - set: {spec.dataSource: {kind: PersistentVolumeClaim, name: a}}
      has: {spec.dataSourceRef: {apiGroup: null, kind: PersistentVolumeClaim, name: a}}
    - set: {spec.dataSource: {kind: Secret, name: a}}
      has: {spec.dataSource: null}
    - update: {spec.volumeName: a, spec.storageClassName: b}
    - update: {spec.resources.requests.storage: 3Gi}
      causes: ["spec: Forbidden"]
    - stored: {status: {phase: Bound, capacity: {storage: 1Gi}}}
      update: {spec.resources.requests.storage: 1500Mi}
    - stored: {status: {phase: Bound, capacity: {storage: 1Gi}}}
      update: {spec.resources.requests.storage: 1Gi}
      causes: ["spec.resources.requests.storage: Forbidden"]
