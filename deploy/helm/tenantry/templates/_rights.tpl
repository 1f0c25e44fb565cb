{{/* These mirror internal/app/rights, and a test compares the two. */}}

{{/* Every object that a tenant gets, the preset's included, as {"all": [...]}. Takes the root. */}}
{{- define "tenantry.objects" -}}
{{- $config := include "tenantry.config" . | fromYaml }}
{{- $all := list }}
{{- $named := dict }}
{{- range $config.provision.objects }}
  {{- range (ternary .items (list .) (eq (toString .kind) "List")) }}
    {{- if not (and .apiVersion .kind (.metadata | default dict).name) }}
      {{- fail "each of config.provision.objects needs an apiVersion, a kind and a metadata.name" }}
    {{- end }}
    {{- if and (eq .apiVersion "v1") (has .kind (list "ConfigMap" "Secret")) }}
      {{- include "tenantry.needsText" (concat (values (.data | default dict)) (values (.stringData | default dict))) }}
    {{- end }}
    {{- $all = append $all . }}
    {{- $_ := set $named (print .kind "/" .metadata.name) true }}
  {{- end }}
{{- end }}
{{- if $config.preset }}
  {{- $preset := .Files.Get "files/fission.json" | fromJson }}
  {{- range (ternary $preset.plain $preset.withControlPlane (empty $config.controlPlaneNamespace)) }}
    {{- if not (hasKey $named (print .kind "/" .metadata.name)) }}
      {{- $all = append $all . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson (dict "all" $all) }}
{{- end }}

{{/* The rule for one kind. Takes object, verbs and plurals. What holds data is never deleted. */}}
{{- define "tenantry.kindRule" -}}
{{- $kind := .object.kind }}
{{- $group := regexReplaceAll "/?[^/]*$" .object.apiVersion "" }}
{{- $plural := lower $kind }}
{{- if hasKey .plurals $kind }}
  {{- $plural = get .plurals $kind }}
{{- else if regexMatch "[^aeiou]y$" $plural }}
  {{- $plural = print (trimSuffix "y" $plural) "ies" }}
{{- else if ne $plural "endpoints" }}
  {{- $plural = print $plural (ternary "es" "s" (regexMatch "(s|x|ch|sh)$" $plural)) }}
{{- end }}
{{- $holdsData := has (print $group "/" $kind) (list "/PersistentVolumeClaim" "/PersistentVolume" "apiextensions.k8s.io/CustomResourceDefinition") }}
{{- toJson (dict "apiGroups" (list $group) "resources" (list $plural) "verbs" (ternary .verbs (append .verbs "delete") $holdsData)) }}
{{- end }}

{{/* The cluster-wide rules, as {"all": [...]}. Takes the root. */}}
{{- define "tenantry.clusterRules" -}}
{{- $config := include "tenantry.config" . | fromYaml }}
{{- $objects := (include "tenantry.objects" . | fromJson).all }}
{{- $plurals := .Values.rbac.plurals | default dict }}
{{- $rbac := "rbac.authorization.k8s.io" }}
{{- $instead := "or set rbac.create=false and grant the rights yourself" }}
{{- $rules := list }}
{{- if or $config.selector $config.preset }}
  {{- $verbs := ternary (list "list" "watch") (list "get" "list" "watch") (empty (concat $objects (.Values.rbac.retiredKinds | default list))) }}
  {{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "namespaces") "verbs" $verbs) }}
{{- end }}
{{- if include "tenantry.keepsConditions" . }}
  {{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "namespaces/status") "verbs" (list "patch")) }}
{{- end }}

{{- /* To write a role and bind it, the daemon holds its rules. "escalate" would let it grant anything. */}}
{{- $ownRoles := dict }}
{{- range $object := $objects }}
  {{- $rules = append $rules (include "tenantry.kindRule" (dict "object" . "verbs" (list "get" "list" "watch" "create" "patch") "plurals" $plurals) | fromJson) }}
  {{- if and (hasPrefix $rbac .apiVersion) (has .kind (list "Role" "ClusterRole")) }}
    {{- $_ := set $ownRoles (print .kind "/" .metadata.name) true }}
    {{- if .aggregationRule }}
      {{- fail (printf "ClusterRole %s is aggregated, so only escalate would allow writing it; list its rules, %s" .metadata.name $instead) }}
    {{- end }}
    {{- range .rules }}
      {{- /* RBAC has no patterns, so names that differ by tenant cannot limit a rule. */}}
      {{- $rule := ternary (omit . "resourceNames") . (contains "$(" (toJson .resourceNames)) }}
      {{- if regexMatch "[*$]" (toJson (omit $rule "resourceNames")) }}
        {{- fail (printf "%s %s has a wildcard or a variable in its rules, and the chart grants no wildcard; spell the rules out, bind an existing ClusterRole, %s" $object.kind $object.metadata.name $instead) }}
      {{- end }}
      {{- $verbs := $rule.verbs | default list }}
      {{- if or (has "escalate" $verbs) (and (has "bind" $verbs) (not $rule.resourceNames)) }}
        {{- fail (printf "%s %s grants escalate, or bind on any role, so the daemon could grant itself anything; name the roles to bind, %s" $object.kind $object.metadata.name $instead) }}
      {{- end }}
      {{- $rules = append $rules $rule }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $objects }}
  {{- if and (hasPrefix $rbac .apiVersion) (has .kind (list "RoleBinding" "ClusterRoleBinding")) }}
    {{- $role := .roleRef | default dict }}
    {{- $name := toString (required (printf "%s %s needs a roleRef.name" .kind .metadata.name) $role.name) }}
    {{- if hasKey $ownRoles (print $role.kind "/" $name) }}
    {{- else if contains "$(" $name }}
      {{- fail (printf "%s %s refers to a role whose name differs by tenant, and the chart grants bind only by name; provision that role too, %s" .kind .metadata.name $instead) }}
    {{- else }}
      {{- $rules = append $rules (dict "apiGroups" (list $rbac) "resources" (list (print (lower $role.kind) "s")) "resourceNames" (list $name) "verbs" (list "bind")) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range .Values.rbac.retiredKinds }}
  {{- $rules = append $rules (include "tenantry.kindRule" (dict "object" . "verbs" (list "get" "list" "watch" "patch") "plurals" $plurals) | fromJson) }}
{{- end }}
{{- toJson (dict "all" ($rules | toJson | fromJsonArray | uniq)) }}
{{- end }}

{{/* Not empty if the daemon keeps conditions. Takes the root. */}}
{{- define "tenantry.keepsConditions" -}}
{{- $config := include "tenantry.config" . | fromYaml }}
{{- if and (or $config.selector $config.preset) (ne (toString $config.conditions) "false") }}yes{{ end }}
{{- end }}

{{/* The namespaced rules, by namespace. Takes the root. */}}
{{- define "tenantry.localRules" -}}
{{- $config := include "tenantry.config" . | fromYaml }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "list" "watch" "create" "update" "delete") }}
{{- $needs := list (list $config.coordination.namespace $leases) }}
{{- /* Even with no objects it reads the record, to report those of an earlier config. */}}
{{- $record := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list (print $config.name "-provisioned-kinds")) "verbs" (list "get") }}
{{- if or (include "tenantry.objects" . | fromJson).all .Values.rbac.retiredKinds }}
  {{- $_ := set $record "verbs" (list "get" "update") }}
  {{- $needs = append $needs (list $config.provision.namespace (dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "create"))) }}
{{- end }}
{{- $needs = append $needs (list $config.provision.namespace $record) }}
{{- if include "tenantry.keepsConditions" . }}
  {{- /* Kubernetes keeps the Events of cluster-scoped objects there. */}}
  {{- $needs = append $needs (list "default" (dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create"))) }}
{{- end }}
{{- $rules := dict }}
{{- range $needs }}
  {{- $_ := set $rules (first .) (append (get $rules (first .) | default list) (last .)) }}
{{- end }}
{{- toJson $rules }}
{{- end }}
