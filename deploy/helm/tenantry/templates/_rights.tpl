{{/* These mirror internal/app/rights, and a test compares the two. */}}

{{/* The rule for one kind. Takes object, verbs, plurals and owned, which adds delete unless the kind is never deleted. */}}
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
{{- $stays := or (not .owned) (has (print $group "/" $kind) (list "/Namespace" "/PersistentVolumeClaim" "/PersistentVolume" "apiextensions.k8s.io/CustomResourceDefinition")) }}
{{- toJson (dict "apiGroups" (list $group) "resources" (list $plural) "verbs" (ternary .verbs (append .verbs "delete") $stays)) }}
{{- end }}

{{/* Not empty if the text of value differs by tenant. Takes value and literal. */}}
{{- define "tenantry.varies" -}}
{{- if and (not .literal) (regexMatch `[^$]\$\((NAMESPACE\)|label:|annotation:)` (toJson .value)) }}yes{{ end }}
{{- end }}

{{/* A rule limited to names, unless one differs by tenant: RBAC has no patterns. Takes rule, names and literal. */}}
{{- define "tenantry.named" -}}
{{- include "tenantry.needsText" .names }}
{{- $rule := omit .rule "resourceNames" }}
{{- if and .names (not (include "tenantry.varies" (dict "value" .names "literal" .literal))) }}
  {{- $_ := set $rule "resourceNames" (ternary .names (toJson .names | replace "$$(" "$(" | fromJsonArray) .literal) }}
{{- end }}
{{- toJson $rule }}
{{- end }}

{{/* The cluster-wide rules, as {"all": [...]}. Takes the root. */}}
{{- define "tenantry.clusterRules" -}}
{{- $config := include "tenantry.config" . | fromYaml }}
{{- $objects := (include "tenantry.objects" . | fromJson).all }}
{{- $plurals := .Values.rbac.plurals | default dict }}
{{- $rbac := "rbac.authorization.k8s.io" }}
{{- $instead := "or set rbac.create=false and grant the rights yourself" }}
{{- $rules := list (dict "apiGroups" (list $rbac) "resources" (list "clusterroles") "resourceNames" (list (include "tenantry.spareRole" .)) "verbs" (list "get" "update")) }}
{{- if or $config.selector $config.preset }}
  {{- $verbs := ternary (list "list" "watch") (list "get" "list" "watch") (empty (concat $objects (.Values.rbac.retiredKinds | default list))) }}
  {{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "namespaces") "verbs" $verbs) }}
{{- end }}
{{- if include "tenantry.keepsConditions" . }}
  {{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "namespaces/status") "verbs" (list "patch")) }}
{{- end }}

{{- /* Either way a kind is listed and watched cluster-wide, which covers the source of a copy too. */}}
{{- range $objects }}
  {{- $kind := dict "object" . "plurals" $plurals }}
  {{- if (include "tenantry.steering" . | fromJson).patch }}
    {{- $rules = append $rules (include "tenantry.kindRule" (set $kind "verbs" (list "list" "watch")) | fromJson) }}
    {{- $rule := include "tenantry.kindRule" (set $kind "verbs" (list "get" "patch")) | fromJson }}
    {{- $rules = append $rules (include "tenantry.named" (dict "rule" $rule "names" (list .metadata.name) "literal" false) | fromJson) }}
  {{- else }}
    {{- $rules = append $rules (include "tenantry.kindRule" (merge (dict "verbs" (list "get" "list" "watch" "create" "patch") "owned" true) $kind) | fromJson) }}
  {{- end }}
{{- end }}

{{- /* To write a role and bind it, the daemon holds its rules. "escalate" would let it grant anything. */}}
{{- $ownRoles := dict }}
{{- range $object := $objects }}
  {{- if and (hasPrefix $rbac .apiVersion) (has .kind (list "Role" "ClusterRole")) }}
    {{- $steering := include "tenantry.steering" . | fromJson }}
    {{- $_ := set $ownRoles (print .kind "/" .metadata.name) true }}
    {{- if .aggregationRule }}
      {{- fail (printf "ClusterRole %s is aggregated, so only escalate would allow writing it; list its rules, %s" .metadata.name $instead) }}
    {{- end }}
    {{- if and (or $steering.patch $steering.copy) (kindIs "invalid" .rules) }}
      {{- fail (printf "%s %s has another object's rules, so only escalate would allow writing it; list its rules, %s" .kind .metadata.name $instead) }}
    {{- end }}
    {{- range .rules }}
      {{- $rule := include "tenantry.named" (dict "rule" . "names" (.resourceNames | default list) "literal" $steering.literal) | fromJson }}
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
    {{- $literal := (include "tenantry.steering" . | fromJson).literal }}
    {{- $role := .roleRef | default dict }}
    {{- $name := required (printf "%s %s needs a roleRef.name, since the chart grants bind only by name" .kind .metadata.name) $role.name }}
    {{- if and (hasKey $ownRoles (print $role.kind "/" $name)) (not (and $literal (contains "$(" (toString $name)))) }}
    {{- else if include "tenantry.varies" (dict "value" $name "literal" $literal) }}
      {{- fail (printf "%s %s refers to a role whose name differs by tenant, and the chart grants bind only by name; provision that role too, write one binding for each role with tenantry.io/when, %s" .kind .metadata.name $instead) }}
    {{- else }}
      {{- $bind := dict "apiGroups" (list $rbac) "resources" (list (print (lower $role.kind) "s")) "verbs" (list "bind") }}
      {{- $rules = append $rules (include "tenantry.named" (dict "rule" $bind "names" (list $name) "literal" $literal) | fromJson) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range .Values.rbac.retiredKinds }}
  {{- $rules = append $rules (include "tenantry.kindRule" (dict "object" . "verbs" (list "get" "list" "watch" "patch") "plurals" $plurals "owned" (not .mode)) | fromJson) }}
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
{{- $stored := ternary "configmaps" "secrets" (empty (include "tenantry.configIsSecret" .)) }}
{{- $follow := dict "apiGroups" (list "") "resources" (list $stored) "resourceNames" (list (include "tenantry.name" .)) "verbs" (list "get" "watch") }}
{{- $needs := list (list $config.coordination.namespace $leases) (list .Release.Namespace $follow) }}
{{- /* Even with no objects it keeps the record, to clear up after an earlier config. Only "tenantry uninstall" deletes it. */}}
{{- $record := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list (print $config.name "-provisioned-kinds")) "verbs" (list "get" "update" "delete") }}
{{- if or (include "tenantry.objects" . | fromJson).all .Values.rbac.retiredKinds }}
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
