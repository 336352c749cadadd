apiVersion: v1
kind: Service
metadata: {name: postgres}
spec:
  clusterIP: None
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres}
spec:
  serviceName: postgres
  selector: {matchLabels: {app: postgres}}
  template:
    metadata: {labels: {app: postgres}}
    spec:
      # Without OnRootMismatch, each start would open the data to the group, which PostgreSQL refuses.
      securityContext: {runAsUser: 65534, runAsGroup: 65534, fsGroup: 65534, fsGroupChangePolicy: OnRootMismatch}
      initContainers:
        - name: initdb
          image: postgres:software
          command:
            - sh
            - -ec
            - test -e $PGDATA/PG_VERSION || { initdb -A trust; echo host all all all trust >>$PGDATA/pg_hba.conf; }
          env: &env [{name: PGDATA, value: /data/postgres}, {name: PGDATABASE, value: postgres}]
          volumeMounts: &mounts [{name: data, mountPath: /data}]
      containers:
        - name: postgres
          image: postgres:software
          command: [postgres, -h, "*", -k, /tmp]
          env: *env
          volumeMounts: *mounts
          readinessProbe: {exec: {command: [pg_isready, -h, localhost]}, periodSeconds: 2, timeoutSeconds: 5}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
