apiVersion: v1
kind: ConfigMap
metadata:
  name: tenantry-proxy-address
  annotations: {config.kubernetes.io/local-config: "true"}
data:
  host: 127.0.0.1
  port: "8001"
  account: /var/run/secrets/kubernetes.io/serviceaccount
