name: tenantry
selector: fission.io/managed=true
provision:
  objects:
    - apiVersion: v1
      kind: ServiceAccount
      metadata: {name: runner}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata: {name: runner}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
      subjects: [{kind: ServiceAccount, name: runner, namespace: $(NAMESPACE)}]
