apiVersion: v1
kind: ConfigMap
metadata:
  name: billing
  annotations:
    tenantry.io/keep: "true"
data:
  account: tenant-$(NAMESPACE)
