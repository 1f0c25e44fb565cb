# The controller gets these as KUBERNETES_SERVICE_HOST and so on.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tenantry-proxy-address
data:
  HOST: 127.0.0.1
  PORT: "8001"
  ACCOUNT_FOLDER: /var/run/secrets/kubernetes.io/serviceaccount
