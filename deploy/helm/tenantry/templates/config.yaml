{{- /* A provisioned Secret's data is in the config or its files, which must then be a Secret too. */}}
{{- $secret := include "tenantry.configIsSecret" . }}
apiVersion: v1
kind: {{ ternary "ConfigMap" "Secret" (empty $secret) }}
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
data:
  {{- if $secret }}
  {{- /* Not stringData: the server moves its keys to data, where no later apply removes them. */}}
  tenantry.yaml: {{ print (include "tenantry.config" .) "\n" | b64enc | quote }}
  {{- else }}
  tenantry.yaml: |
    {{- include "tenantry.config" . | nindent 4 }}
  {{- end }}
  {{- range $name, $text := include "tenantry.files" . | fromJson }}
  {{ quote $name }}: {{ ternary $text (b64enc $text) (empty $secret) | quote }}
  {{- end }}
