# The daemon's config file. The release's name is its "name", and the release's namespace
# holds its Leases. Without a selector, namespaces or a preset, the tenants are the
# namespaces labelled tenantry.io/tenant=true.
#
# A change of provision, selector or namespaces reaches the running Pods. Other keys roll them.
#
# Helm reads these values first, so quote text that looks like a number or a boolean.
config:
  # selector: example.com/tenant=true
  # shards: 16
  provision:
    # Deletes in an hour, over all replicas. More wait for "tenantry approve".
    # maxDeletes: 50
    objects: []

# Manifests as text, by file name. Each is stored beside the config and added to
# config.provision.files, in the order of the names:
#   helm install ... --set-file files.quota.yaml=manifests/quota.yaml
files: {}

replicas: 2

image:
  repository: tenantry
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
imagePullSecrets: []

extraArgs: [] # such as --force-sweep
extraEnv: [] # such as the Fission preset's FISSION_RESOURCE_NAMESPACES

rbac:
  # The rights follow from the config. Turn this off to grant them yourself.
  create: true
  # The daemon keeps a kind's rights by itself until the kind's objects are gone. List a kind here only if
  # it never had them under this chart: the kind left the config before, or with, the upgrade to it.
  # - {apiVersion: v1, kind: ResourceQuota}
  # - {apiVersion: v1, kind: ServiceAccount, mode: patch} # was only patched, so no delete
  retiredKinds: []
  # Resource names that are not the kind's regular plural, such as {Mouse: mice}.
  plurals: {}

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}
# Keep this above config.drainTimeout, or Leases expire instead of being released.
terminationGracePeriodSeconds: 40
# No user is fixed, so OpenShift can assign one. Elsewhere the image's applies, which is 65532.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext: # the container's
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# These two need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar. One release in a cluster is enough.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
