{{- include "tenantry.defaults" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "tenantry.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tenantry.strings" (list (include "tenantry.labels" . | fromYaml) .Values.podLabels) | nindent 8 }}
      annotations:
        # The daemon follows its config, but for these keys, so a change of one rolls the Pods.
        {{- include "tenantry.strings" (list (dict "tenantry.io/restart-keys" (include "tenantry.restartKeys" .)) .Values.podAnnotations) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "tenantry.name" . }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      {{- include "tenantry.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tenantry.selector" . | nindent 14 }}
      containers:
        - name: tenantry
          {{- include "tenantry.containerSettings" . | nindent 10 }}
          args:
            - run
            - --config-from={{ include "tenantry.configFrom" . }}
            - --listen=:8080
            - --admin-listen=127.0.0.1:8081 # has no authentication; reach it with kubectl port-forward
            {{- if .Values.rbac.create }}
            - --spare-role={{ include "tenantry.spareRole" . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
