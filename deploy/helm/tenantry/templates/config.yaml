{{- /* A provisioned Secret's data is in the config or its files, which must then be a Secret too. */}}
{{- $secret := include "tenantry.configIsSecret" . }}
apiVersion: v1
kind: {{ ternary "ConfigMap" "Secret" (empty $secret) }}
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
{{ ternary "data" "stringData" (empty $secret) }}:
  tenantry.yaml: |
    {{- include "tenantry.config" . | nindent 4 }}
  {{- range $name, $text := include "tenantry.files" . | fromJson }}
  {{ quote $name }}: {{ quote $text }}
  {{- end }}
