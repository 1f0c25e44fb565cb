apiVersion: v1
kind: Secret
metadata:
  name: regcred
  annotations:
    tenantry.io/copy-from: platform/regcred
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: default
  annotations:
    tenantry.io/mode: patch
imagePullSecrets:
  - name: regcred
