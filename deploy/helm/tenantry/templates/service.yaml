apiVersion: v1
kind: Service
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
spec:
  # Each replica is scraped by itself, also while it starts.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tenantry.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
