# A platform team's whole set-up. docs/daemon/recipes.md explains each manifest.
name: platform
selector: example.com/tenant=true
coordination:
  namespace: tenantry-system
provision:
  maxDeletes: 50
  files: [manifests/]
