{{/* The name of the chart's objects. It leaves out the namespace, so that Helm refuses a
second release of one name: the two would prune each other's objects. */}}
{{- define "tenantry.name" -}}
{{ ternary .Release.Name (print "tenantry-" .Release.Name) (hasPrefix "tenantry" .Release.Name) }}
{{- end }}

{{- define "tenantry.selector" -}}
app.kubernetes.io/name: tenantry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tenantry.labels" -}}
{{ include "tenantry.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tenantry.metadata" -}}
name: {{ include "tenantry.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tenantry.labels" . | nindent 2 }}
{{- end }}

{{/* The daemon's config file. */}}
{{- define "tenantry.config" -}}
{{- $config := deepCopy (.Values.config | default dict) }}
{{- if contains "." .Release.Name }}
  {{- fail "the release's name is the component's name, which cannot have a dot" }}
{{- end }}
{{- if ne (toString ($config.name | default .Release.Name)) .Release.Name }}
  {{- fail (printf "config.name is %q, but the release's name is the component's; remove it, or name the release so" (toString $config.name)) }}
{{- end }}
{{- if not (or $config.selector $config.namespaces $config.preset) }}
  {{- $_ := set $config "selector" "tenantry.io/tenant=true" }}
{{- end }}
{{- $_ := set $config "name" .Release.Name }}
{{- /* A rolling update overlaps even a single replica with its successor, so Leases are always on. */}}
{{- $_ = set $config "coordination" (merge ($config.coordination | default dict) (dict "namespace" .Release.Namespace)) }}
{{- $_ = set $config "provision" (merge ($config.provision | default dict) (dict "namespace" $config.coordination.namespace)) }}
{{- toYaml $config }}
{{- end }}

{{- define "tenantry.configIsSecret" -}}
{{- range (include "tenantry.objects" . | fromJson).all }}
  {{- if and (eq .apiVersion "v1") (eq .kind "Secret") }}yes{{ end }}
{{- end }}
{{- end }}
