{{- include "tenantry.defaults" . }}
{{- $name := include "tenantry.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
{{- if .Values.rbac.create }}
{{- $scopes := include "tenantry.localRules" . | fromJson }}
{{- $_ := set $scopes "" (include "tenantry.clusterRules" . | fromJson).all }}
{{- range $namespace, $rules := $scopes }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" $name "labels" (include "tenantry.labels" $ | fromYaml) }}
{{- if $namespace }}
  {{- $_ := set $metadata "namespace" $namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
---
# The daemon fills this one, and no apply of the chart touches its rules.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tenantry.spareRole" . | quote }}
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "tenantry.spareRole" . | quote }}
  labels:
    {{- include "tenantry.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "tenantry.spareRole" . | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
