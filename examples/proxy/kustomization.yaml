namespace: reader
resources: [controller.yaml]
components: [../../deploy/proxy]
configMapGenerator:
  - name: tenantry-proxy
    literals: [SELECTOR=example.com/tenant=true, ON_LEAVE=delete]
images:
  - {name: tenantry, newTag: today}
