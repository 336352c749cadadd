apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: demo}
spec:
  defaultBackend: {service: {name: demo, port: {number: 80}}}
---
# It ignores SIGTERM, as a first process does unless it asks for it.
apiVersion: v1
kind: Pod
metadata: {name: shell}
spec:
  terminationGracePeriodSeconds: 2
  containers:
    - name: main
      image: busybox:test
      command: [sleep, "99999"]
      resources: {requests: {memory: 4Mi, cpu: 10m}, limits: {memory: 48Mi, cpu: 700m}}
---
apiVersion: v1
kind: Pod
metadata: {name: confined}
spec:
  terminationGracePeriodSeconds: 2
  containers:
    - name: main
      image: busybox:test
      command: [sleep, "99999"]
      securityContext:
        runAsUser: 1000
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Pod
metadata: {name: greedy}
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:test
      command: [dd, if=/dev/zero, of=/dev/null, bs=40M, count=1]
      resources: {requests: {memory: 4Mi}, limits: {memory: 16Mi}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: diary}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Mi}}
---
# It needs longer to stop than the default grace period gives.
apiVersion: v1
kind: Pod
metadata: {name: recorder}
spec:
  terminationGracePeriodSeconds: 200
  volumes: [{name: diary, persistentVolumeClaim: {claimName: diary}}]
  containers:
    - name: main
      image: busybox:test
      volumeMounts: [{name: diary, mountPath: /diary}]
      command:
        - sh
        - -c
        - |
          cd /diary
          [ -e log ] && pause=0 || pause=35
          trap 'echo terminated >>log; sleep $pause; echo finished >>log; exit' TERM
          echo started >>log
          sleep 99999 & wait
