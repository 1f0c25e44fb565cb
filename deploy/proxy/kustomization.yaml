# Adds "tenantry proxy" to each Deployment with the label tenantry.io/proxy=true. Its first container
# then finds the proxy by its in-cluster config, and only the proxy has the account's token.
# The including kustomization gives the image, and the ConfigMap tenantry-proxy: see docs/proxy/guide.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [address.yaml]
patches:
  - path: sidecar.yaml
    target: {kind: Deployment, labelSelector: tenantry.io/proxy=true}
# A patch cannot name a container by its place, and a replacement can.
replacements:
  - source: {name: tenantry-proxy-address, fieldPath: metadata.name}
    targets:
      - select: {kind: Deployment, labelSelector: tenantry.io/proxy=true}
        fieldPaths: ["spec.template.spec.containers.0.envFrom.[prefix=KUBERNETES_SERVICE_].configMapRef.name"]
        options: {create: true}
  - source: {name: tenantry-proxy-address, fieldPath: data.ACCOUNT_FOLDER}
    targets:
      - select: {kind: Deployment, labelSelector: tenantry.io/proxy=true}
        fieldPaths: ["spec.template.spec.containers.0.volumeMounts.[name=tenantry-proxy].mountPath"]
        options: {create: true}
