# Bind this one cluster-wide.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sites-discovery
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
---
# Bind this one cluster-wide, or with a RoleBinding in each tenant.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sites-tenant
rules:
  - {apiGroups: [examples.tenantry.io], resources: [sites], verbs: [list, watch]}
  - {apiGroups: [examples.tenantry.io], resources: [sites/status], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [create, delete]}
---
# Bind this one in the namespace given to --lease-namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sites-election
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
# With --share, bind this one there instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sites-sharing
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
