apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sites.examples.tenantry.io
spec:
  group: examples.tenantry.io
  scope: Namespaced
  names: {kind: Site, plural: sites}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                pages:
                  type: object
                  additionalProperties: {type: string}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
