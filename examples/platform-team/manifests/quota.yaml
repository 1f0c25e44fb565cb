# Every tenant is small, unless a later manifest matches it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: compute
spec:
  hard:
    requests.cpu: "4"
    pods: $(annotation:example.com/max-pods:-20)
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: compute
  annotations:
    tenantry.io/when: tier=large
spec:
  hard:
    requests.cpu: "32"
    pods: $(annotation:example.com/max-pods:-200)
