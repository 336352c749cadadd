# Both use the guest's socat.
apiVersion: v1
kind: Pod
metadata: {name: answerer, labels: {app: answerer}}
spec:
  volumes: [{name: host, hostPath: {path: /}}]
  containers:
    - name: main
      image: busybox:test
      volumeMounts: [{name: host, mountPath: /host}]
      command:
        - sh
        - -c
        - |
          trap 'echo terminated >/host/srv/answerer; exit' TERM
          chroot /host socat -U SCTP-LISTEN:9,fork EXEC:/bin/hostname &
          sleep 99999 & wait
---
apiVersion: v1
kind: Pod
metadata: {name: asker}
spec:
  volumes: [{name: host, hostPath: {path: /}}]
  containers:
    - name: main
      image: busybox:test
      volumeMounts: [{name: host, mountPath: /host}]
      command: [sh, -c, "trap exit TERM; sleep 99999 & wait"]
      resources: {requests: {memory: 4Mi, cpu: 10m}, limits: {memory: 48Mi, cpu: 700m}}
---
apiVersion: v1
kind: Service
metadata: {name: answerer}
spec:
  type: NodePort
  selector: {app: answerer}
  ports: [{protocol: SCTP, port: 99, targetPort: 9, nodePort: 30099}]
