# What the others find, scrape and route to.
apiVersion: v1
kind: Pod
metadata:
  name: web
  labels: {app: web}
  annotations: {prometheus.io/scrape: "true"}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: busybox:software
      command:
        - sh
        - -c
        - |
          echo hello from web >/tmp/index.html
          echo web_answer 42 >/tmp/metrics
          httpd -p 8080 -h /tmp
          while sleep 1; do echo "tick $((n += 1))."; done
      ports: [{name: http, containerPort: 8080}]
      readinessProbe: {httpGet: {port: http}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: http}]
