apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tenantry.selector" . | nindent 6 }}
