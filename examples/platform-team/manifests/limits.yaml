apiVersion: v1
kind: LimitRange
metadata:
  name: defaults
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: 100m}
---
# The next version, on trial.
apiVersion: v1
kind: LimitRange
metadata:
  name: defaults
  annotations:
    tenantry.io/when: ring=canary
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: 50m}
