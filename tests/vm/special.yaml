# A pod that needs AppArmor, huge pages and NFS.
apiVersion: v1
kind: Pod
metadata: {name: special}
spec:
  terminationGracePeriodSeconds: 1
  volumes:
    - {name: huge, emptyDir: {medium: HugePages}}
    - {name: remote, nfs: {server: 192.0.2.10, path: /}}
  containers:
    - name: usual
      image: busybox:test
      command: [sleep, "9999"]
      securityContext: {appArmorProfile: {type: RuntimeDefault}, seccompProfile: {type: RuntimeDefault}}
      resources: {requests: {memory: 32Mi}, limits: {memory: 48Mi, hugepages-2Mi: 4Mi}}
      volumeMounts: [{name: huge, mountPath: /huge}, {name: remote, mountPath: /remote}]
    - name: own
      image: busybox:test
      command: [sleep, "9999"]
      securityContext: {appArmorProfile: {type: Localhost, localhostProfile: no-tmp}}
