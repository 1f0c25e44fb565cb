{{/* Every object that a tenant may get, from the config, the files and the preset, as {"all": [...]}. Takes the root. */}}
{{- define "tenantry.objects" -}}
{{- $config := include "tenantry.config" . | fromYaml }}
{{- $all := (include "tenantry.manifests" (dict "value" $config.provision.objects "where" "config.provision.objects") | fromJson).all }}
{{- /* Files reach the daemon as they were typed, but these have been through Helm's parser. */}}
{{- range $object := $all }}
  {{- if and (eq .apiVersion "v1") (has .kind (list "ConfigMap" "Secret")) }}
    {{- range $key, $value := merge dict (.data | default dict) (.stringData | default dict) }}
      {{- if not (or (kindIs "string" $value) (kindIs "invalid" $value)) }}
        {{- fail (printf "Helm did not read %s of %s %v as text, and may have changed it; put it in quotes" $key $object.kind $object.metadata.name) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $name, $text := include "tenantry.files" . | fromJson }}
  {{- $documents := (include "tenantry.documents" (dict "name" $name "text" $text) | fromJson).all }}
  {{- $found := (include "tenantry.manifests" (dict "value" $documents "where" (print "files: " $name)) | fromJson).all }}
  {{- if not $found }}
    {{- fail (printf "files: %s holds no manifest; if its objects are meant to go, remove the file" $name) }}
  {{- end }}
  {{- $all = concat $all $found }}
{{- end }}
{{- if $config.preset }}
  {{- $replaced := dict }}
  {{- range $all }}
    {{- if not (include "tenantry.steering" . | fromJson).conditional }}
      {{- $_ := set $replaced (print .kind "/" .metadata.name) true }}
    {{- end }}
  {{- end }}
  {{- $preset := .Files.Get "files/fission.json" | fromJson }}
  {{- range (ternary $preset.plain $preset.withControlPlane (empty $config.controlPlaneNamespace)) }}
    {{- if not (hasKey $replaced (print .kind "/" .metadata.name)) }}
      {{- $all = append $all . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson (dict "all" $all) }}
{{- end }}

{{/* The manifests in a value, with lists opened, as {"all": [...]}. Takes value, and where for messages. */}}
{{- define "tenantry.manifests" -}}
{{- $all := list }}
{{- $value := .value }}
{{- if kindIs "slice" $value }}
  {{- range $value }}
    {{- $all = concat $all (include "tenantry.manifests" (dict "value" . "where" $.where) | fromJson).all | default list }}
  {{- end }}
{{- else if kindIs "map" $value }}
  {{- $name := ($value.metadata | default dict).name }}
  {{- if and (hasKey $value "items") (hasSuffix "List" (toString $value.kind)) (not $name) }}
    {{- $all = (include "tenantry.manifests" (dict "value" $value.items "where" .where) | fromJson).all }}
  {{- else if eq (print $value.apiVersion "/" $value.kind) "v1/Namespace" }}
    {{- if not (include "tenantry.steering" $value | fromJson).patch }}
      {{- fail (printf "%s: a Namespace cannot be provisioned; to label each tenant's own, annotate it with tenantry.io/mode: patch and give no name" .where) }}
    {{- end }}
    {{- $_ := set $value.metadata "name" "$(NAMESPACE)" }}
    {{- $all = list $value }}
  {{- else if and $value.apiVersion $value.kind $name }}
    {{- $all = list $value }}
  {{- else }}
    {{- fail (printf "%s: each manifest needs an apiVersion, a kind and a metadata.name" .where) }}
  {{- end }}
{{- else if not (kindIs "invalid" $value) }}
  {{- fail (printf "%s: a single value stands where a manifest should" .where) }}
{{- end }}
{{- toJson (dict "all" $all) }}
{{- end }}

{{/* What a manifest's annotations mean for the rights, as JSON. Takes the manifest. */}}
{{- define "tenantry.steering" -}}
{{- $said := dict }}
{{- range $key, $value := (.metadata | default dict).annotations }}
  {{- $_ := set $said $key (toString $value | trim | lower) }}
{{- end }}
{{- toJson (dict
  "conditional" (hasKey $said "tenantry.io/when")
  "copy" (hasKey $said "tenantry.io/copy-from")
  "patch" (eq (get $said "tenantry.io/mode") "patch")
  "literal" (has (get $said "tenantry.io/expand") (list "false" "no" "off"))) }}
{{- end }}
