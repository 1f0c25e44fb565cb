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

{{/* Helm drops the default of a value that is left empty. This puts back those that templates rely on. */}}
{{- define "tenantry.defaults" -}}
{{- $sections := dict "image" (dict "repository" "tenantry") "rbac" (dict "create" true) "serviceMonitor" dict "prometheusRule" dict "dashboards" dict }}
{{- range $section, $defaults := $sections }}
  {{- $_ := set $.Values $section (get $.Values $section | default dict) }}
  {{- range $key, $default := $defaults }}
    {{- if kindIs "invalid" (index $.Values $section $key) }}
      {{- $_ := set (get $.Values $section) $key $default }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $pod := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- $container := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- range $key, $default := dict "replicas" 2 "terminationGracePeriodSeconds" 40 "podSecurityContext" $pod "securityContext" $container }}
  {{- if kindIs "invalid" (index $.Values $key) }}
    {{- $_ := set $.Values $key $default }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Labels or annotations, from a list of maps of which the first wins. --set makes numbers and booleans. */}}
{{- define "tenantry.strings" -}}
{{- $all := dict }}
{{- range reverse . }}
  {{- range $key, $value := . }}
    {{- $_ := set $all $key (toString $value) }}
  {{- end }}
{{- end }}
{{- toYaml $all }}
{{- end }}

{{/* Takes a list. By now Helm has turned 007 into 7, and no into false. */}}
{{- define "tenantry.needsText" -}}
{{- range . }}
  {{- if not (or (kindIs "string" .) (kindIs "invalid" .)) }}
    {{- fail (printf "Helm read some text in config or files as %v, and may have changed it; put it in quotes" .) }}
  {{- end }}
{{- end }}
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
{{- range list $config.namespaces $config.requires }}
  {{- include "tenantry.needsText" (ternary . (list .) (kindIs "slice" .)) }}
{{- end }}
{{- range .Values.extraArgs }}
  {{- if regexMatch "^(-c|--(config|config-from|preset|control-plane-namespace|name|selector|namespaces|conditions))(=|$)" . }}
    {{- fail (printf "extraArgs has %s, which the rights would not follow; set it under config" .) }}
  {{- end }}
{{- end }}
{{- if not (or $config.selector $config.namespaces $config.preset) }}
  {{- $_ := set $config "selector" "tenantry.io/tenant=true" }}
{{- end }}
{{- $_ := set $config "name" .Release.Name }}
{{- /* A rolling update overlaps even a single replica with its successor, so Leases are always on. */}}
{{- $_ = set $config "coordination" (merge ($config.coordination | default dict) (dict "namespace" .Release.Namespace)) }}
{{- $_ = set $config "provision" (merge ($config.provision | default dict) (dict "namespace" $config.coordination.namespace)) }}
{{- with include "tenantry.fileList" . | fromJsonArray }}
  {{- $_ = set $config.provision "files" . }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* What the daemon reads only at its start, as JSON. It mirrors NeedsRestart in internal/app/config. */}}
{{- define "tenantry.restartKeys" -}}
{{- $config := include "tenantry.config" . | fromYaml }}
{{- $keys := pick $config "shards" "workers" "maxLoads" "resync" "drainTimeout" "conditions" "requires" "coordination" }}
{{- toJson (set $keys "hasSelector" (not (empty (or $config.selector $config.preset)))) }}
{{- end }}

{{/* The value of --config-from. */}}
{{- define "tenantry.configFrom" -}}
{{ ternary "configmap" "secret" (empty (include "tenantry.configIsSecret" .)) }}/{{ .Release.Namespace }}/{{ include "tenantry.name" . }}
{{- end }}

{{- define "tenantry.configIsSecret" -}}
{{- range (include "tenantry.objects" . | fromJson).all }}
  {{- if and (eq .apiVersion "v1") (eq .kind "Secret") }}yes{{ end }}
{{- end }}
{{- end }}

{{/* The ClusterRole in which the daemon keeps its rights until it has cleared up. No release's name has a colon. */}}
{{- define "tenantry.spareRole" -}}
{{ include "tenantry.name" . }}:spare
{{- end }}

{{/* What the daemon's Pods and the check's have in common. */}}
{{- define "tenantry.podSettings" -}}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tenantry.containerSettings" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- with .Values.extraEnv }}
env:
  {{- toYaml . | nindent 2 }}
{{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}
