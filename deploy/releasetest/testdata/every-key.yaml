# Every key of the current release's config file, each with a value that is not its default.
name: every-key
selector: example.com/tenant=true
namespaces: [team-a]
shards: 3
workers: 5
maxLoads: 7
resync: 11m
drainTimeout: 13s
conditions: false
requires: []
preset: fission
controlPlaneNamespace: functions
x-note: ignored
coordination:
  namespace: leases
  identity: replica
  leaseDuration: 17s
provision:
  onLeave: keep
  namespace: records
  maxDeletes: 19
  files: [manifest.yaml]
  objects:
    - {apiVersion: v1, kind: ServiceAccount, metadata: {name: builder}}
