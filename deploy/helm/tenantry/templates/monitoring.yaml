{{- include "tenantry.defaults" . }}
{{- $metadata := include "tenantry.metadata" . | fromYaml }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (deepCopy $metadata) (dict "labels" (include "tenantry.strings" (list .Values.serviceMonitor.labels) | fromYaml)) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tenantry.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval | default "30s" }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (deepCopy $metadata) (dict "labels" (include "tenantry.strings" (list .Values.prometheusRule.labels) | fromYaml)) | toYaml | nindent 2 }}
spec:
  {{- /* Each release alerts on its own job, which a ServiceMonitor names after the Service. */}}
  {{- .Files.Get "files/alerts.yaml" | replace `job=~".+"` (printf "job=%q" $metadata.name) | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (dict "name" (print $metadata.name "-dashboards")) (deepCopy $metadata) (dict "labels" (include "tenantry.strings" (list .Values.dashboards.labels) | fromYaml)) | toYaml | nindent 2 }}
data:
  {{- (.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
