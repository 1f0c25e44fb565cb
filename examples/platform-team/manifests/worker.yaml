apiVersion: v1
kind: ConfigMap
metadata:
  name: worker-script
  annotations:
    tenantry.io/when: tier=large
    tenantry.io/expand: "false"
data:
  run.sh: |
    while sleep 60; do echo "$(hostname) is up at $(date)"; done
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  annotations:
    tenantry.io/when: tier=large
    tenantry.io/ignore: spec.replicas
spec:
  replicas: 1
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: busybox:1.37
          command: [sh, /script/run.sh]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: script, mountPath: /script}
      volumes:
        - name: script
          configMap: {name: worker-script}
