# What the bundle needs besides the rights of Fission's chart with tenancy.mode=dynamic.
# It assumes that Fission is installed in the namespace "fission".
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenantry-fission-executor, namespace: fission}
rules:
  # One executor works at a time, and notes each tenant whose Functions have its finalizer.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenantry-fission-executor, namespace: fission}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenantry-fission-executor}
subjects: [{kind: ServiceAccount, name: fission-executor, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-fission-executor}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  # The condition tenantry.io/fission-executor. This also allows changing a Namespace's labels.
  - {apiGroups: [""], resources: [namespaces/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-fission-executor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-fission-executor}
subjects: [{kind: ServiceAccount, name: fission-executor, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-fission-router}
rules:
  # It reads that condition.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-fission-router}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-fission-router}
subjects: [{kind: ServiceAccount, name: fission-router, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-fission-storagesvc}
rules:
  # The pruner deletes each archive that no Package names, so it must see them all. Without this right it deletes none.
  - {apiGroups: [fission.io], resources: [packages], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-fission-storagesvc}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-fission-storagesvc}
subjects: [{kind: ServiceAccount, name: fission-storagesvc, namespace: fission}]
