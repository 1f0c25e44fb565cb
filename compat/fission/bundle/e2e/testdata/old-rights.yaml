# The rights of the bundle of Fission v1.22.0.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenantry-bundle-executor, namespace: fission}
rules:
  # One executor works at a time, also during a rolling update.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
  # The record of what was provisioned.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], verbs: [update], resourceNames: [fission-executor-provisioned-kinds]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenantry-bundle-executor, namespace: fission}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenantry-bundle-executor}
subjects: [{kind: ServiceAccount, name: fission-executor, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-bundle-executor}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [fission.io], resources: [environments, functions, packages], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [apps], resources: [deployments, deployments/scale], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [get, list]}
  # The condition tenantry.io/fission-executor. This also allows changing a Namespace's labels.
  - {apiGroups: [""], resources: [namespaces/status], verbs: [patch]}
  # Each tenant's fission-fetcher and fission-builder. The executor must hold what it grants them.
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch, create, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-bundle-executor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-bundle-executor}
subjects: [{kind: ServiceAccount, name: fission-executor, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-bundle-router}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [fission.io], resources: [functions, httptriggers], verbs: [get, list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-bundle-router}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-bundle-router}
subjects: [{kind: ServiceAccount, name: fission-router, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-bundle-buildermgr}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [fission.io], resources: [environments], verbs: [get, list, watch]}
  - {apiGroups: [fission.io], resources: [functions, packages], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [list, create, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-bundle-buildermgr}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-bundle-buildermgr}
subjects: [{kind: ServiceAccount, name: fission-buildermgr, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-bundle-timer}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [fission.io], resources: [timetriggers], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-bundle-timer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-bundle-timer}
subjects: [{kind: ServiceAccount, name: fission-timer, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-bundle-kubewatcher}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [fission.io], resources: [kuberneteswatchtriggers], verbs: [get, list, watch]}
  # What a trigger can watch. The bundle refuses one that names a namespace which is no tenant.
  - {apiGroups: [""], resources: [pods, services, replicationcontrollers], verbs: [watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-bundle-kubewatcher}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-bundle-kubewatcher}
subjects: [{kind: ServiceAccount, name: fission-kubewatcher, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-bundle-kafka}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [fission.io], resources: [messagequeuetriggers], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-bundle-kafka}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-bundle-kafka}
subjects: [{kind: ServiceAccount, name: fission-kafka, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-bundle-keda}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [fission.io], resources: [messagequeuetriggers], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, create, update, delete]}
  - {apiGroups: [keda.sh], resources: [scaledobjects, triggerauthentications], verbs: [get, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-bundle-keda}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-bundle-keda}
subjects: [{kind: ServiceAccount, name: fission-keda, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-bundle-canaryconfig}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [fission.io], resources: [canaryconfigs, httptriggers], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-bundle-canaryconfig}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-bundle-canaryconfig}
subjects: [{kind: ServiceAccount, name: fission-canaryconfig, namespace: fission}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantry-bundle-storagesvc}
rules:
  # The pruner deletes each archive that no Package names, so it must see them all.
  - {apiGroups: [fission.io], resources: [packages], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantry-bundle-storagesvc}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantry-bundle-storagesvc}
subjects: [{kind: ServiceAccount, name: fission-storagesvc, namespace: fission}]
