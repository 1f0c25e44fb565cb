# kubectl stands for any controller that watches the whole cluster.
apiVersion: v1
kind: Namespace
metadata: {name: reader}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: reader}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reader
  labels: {tenantry.io/proxy: "true"}
spec:
  selector: {matchLabels: {app: reader}}
  template:
    metadata: {labels: {app: reader}}
    spec:
      serviceAccountName: reader
      containers:
        - name: kubectl
          image: kubectl:local
          args: [get, configmaps, --all-namespaces, --watch, --output-watch-events]
---
# The controller's own role. It is bound in each tenant and at home, and no longer in the whole cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader}
rules: [{apiGroups: [""], resources: [configmaps], verbs: [list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
subjects: [{kind: ServiceAccount, name: reader, namespace: reader}]
---
# All that the proxy needs besides.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader-namespaces}
rules: [{apiGroups: [""], resources: [namespaces], verbs: [list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: reader-namespaces}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader-namespaces}
subjects: [{kind: ServiceAccount, name: reader, namespace: reader}]
