{{- /* The daemon's own check, as a hook, so that a config which it would refuse is never stored. Argo CD runs it before a sync. */}}
{{- include "tenantry.defaults" . }}
{{- $name := print (include "tenantry.name" . | trunc 57) "-check" }}
{{- $labels := set (include "tenantry.labels" . | fromYaml) "app.kubernetes.io/name" "tenantry-check" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
data:
  tenantry.yaml: {{ print (include "tenantry.config" .) "\n" | b64enc | quote }}
  {{- range $name, $text := include "tenantry.files" . | fromJson }}
  {{ quote $name }}: {{ b64enc $text | quote }}
  {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-output-log-policy: hook-failed
    # One that failed stays for a while, for the tools that do not print its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      # A mesh's sidecar would keep the Job from ending.
      labels:
        {{- include "tenantry.strings" (list $labels (dict "sidecar.istio.io/inject" false) .Values.podLabels) | nindent 8 }}
      annotations:
        {{- include "tenantry.strings" (list (dict "linkerd.io/inject" "disabled") .Values.podAnnotations) | nindent 8 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "tenantry.podSettings" . | nindent 6 }}
      containers:
        - name: check
          {{- include "tenantry.containerSettings" . | nindent 10 }}
          args: [check, --offline, --config=/config/tenantry.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - name: config
          secret: {secretName: {{ $name }}}
