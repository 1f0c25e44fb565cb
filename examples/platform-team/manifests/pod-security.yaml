apiVersion: v1
kind: Namespace
metadata:
  annotations:
    tenantry.io/mode: patch
  labels:
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: restricted
