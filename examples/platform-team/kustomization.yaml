# Stores the config and its manifests for "tenantry run --config-from configmap/tenantry-system/platform".
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tenantry-system
configMapGenerator:
  - name: platform
    options:
      disableNameSuffixHash: true # the daemon follows one name
    files:
      - tenantry.yaml
      - manifests/access.yaml
      - manifests/billing.yaml
      - manifests/limits.yaml
      - manifests/network.yaml
      - manifests/pod-security.yaml
      - manifests/quota.yaml
      - manifests/registry.yaml
      - manifests/worker.yaml
