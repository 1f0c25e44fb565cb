{{/* The texts of .Values.files by name, as JSON. Takes the root. */}}
{{- define "tenantry.files" -}}
{{- $files := dict }}
{{- include "tenantry.addFiles" (dict "from" .Values.files "prefix" "" "into" $files) }}
{{- toJson $files }}
{{- end }}

{{/* --set-file files.quota.yaml=... makes a map for each dot, so this joins the keys again. */}}
{{- define "tenantry.addFiles" -}}
{{- range $key, $text := .from }}
  {{- $name := print $.prefix $key }}
  {{- if kindIs "invalid" $text }}
  {{- else if and (kindIs "map" $text) (not (hasKey $text "kind")) $text }}
    {{- include "tenantry.addFiles" (dict "from" $text "prefix" (print $name ".") "into" $.into) }}
  {{- else if not (kindIs "string" $text) }}
    {{- fail (printf "files: %s must be text; write | after its name, or use --set-file" $name) }}
  {{- else if or (eq $name "tenantry.yaml") (not (regexMatch `^[\w-][\w.-]{0,252}$` $name)) }}
    {{- fail (printf "files: %q cannot be a file's name; use letters, digits, '-', '_' and '.', with no folder, and not tenantry.yaml" $name) }}
  {{- else if hasKey $.into $name }}
    {{- fail (printf "files: %s is given twice; to replace it from the command line, write each dot in its name as \\." $name) }}
  {{- else if regexMatch `[\x00\x{FFFD}]` $text }}
    {{- fail (printf "files: %s is not UTF-8 text, which Helm needs; save it as UTF-8" $name) }}
  {{- else }}
    {{- $_ := set $.into $name $text }}
  {{- end }}
{{- end }}
{{- end }}

{{/* provision.files, as JSON: those that the config lists, then the others by name. Takes the root. */}}
{{- define "tenantry.fileList" -}}
{{- $files := include "tenantry.files" . | fromJson }}
{{- $listed := ((.Values.config | default dict).provision | default dict).files | default list }}
{{- $names := list }}
{{- range ternary $listed (list $listed) (kindIs "slice" $listed) }}
  {{- $name := clean (toString .) }}
  {{- if not (hasKey $files $name) }}
    {{- fail (printf "config.provision.files lists %q, which the chart does not ship, so the Pod would not have it; remove it, and pass each file as in --set-file files.quota.yaml=manifests/quota.yaml" (toString .)) }}
  {{- end }}
  {{- $names = append $names $name }}
{{- end }}
{{- toJson (concat $names (keys $files | sortAlpha) | uniq) }}
{{- end }}

{{/* The documents of one file, as {"all": [...]}. Takes name and text. The parser's own message could quote a Secret. */}}
{{- define "tenantry.documents" -}}
{{- $text := regexReplaceAll `\r\n?` (trimPrefix "\ufeff" .text) "\n" }}
{{- /* The parser lacks two of JSON's escapes: \/ and surrogates, on which no right depends. */}}
{{- if regexMatch `^\s*[{\[]` $text }}
  {{- $text = regexReplaceAll `(?i)\\ud[89a-f][0-9a-f]{2}` ($text | replace `\\` `\u005c` | replace `\/` "/") "?" }}
{{- end }}
{{- $all := list }}
{{- range regexSplit `(?m)^(---([ \t]|$)|\.\.\.[ \t]*$|%YAML .*)` $text -1 }}
  {{- $document := fromYaml . }}
  {{- if hasKey $document "Error" }}
    {{- $document = fromYamlArray . }}
    {{- if and $document (kindIs "string" (first $document)) }}
      {{- fail (printf "files: %s: document %d is not a manifest in valid YAML; \"tenantry check --offline\" names the line" $.name (add1 (len $all))) }}
    {{- end }}
  {{- end }}
  {{- if $document }}
    {{- $all = append $all $document }}
  {{- end }}
{{- end }}
{{- toJson (dict "all" $all) }}
{{- end }}
