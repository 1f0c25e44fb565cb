apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: packages.platform.tenantry.io}
spec:
  group: platform.tenantry.io
  scope: Namespaced
  names: {kind: Package, plural: packages}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                source: {type: string}
            status:
              type: object
              properties:
                artifact: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: functions.platform.tenantry.io}
spec:
  group: platform.tenantry.io
  scope: Namespaced
  names: {kind: Function, plural: functions}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                package: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: httptriggers.platform.tenantry.io}
spec:
  group: platform.tenantry.io
  scope: Namespaced
  names: {kind: HTTPTrigger, plural: httptriggers}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                path: {type: string}
                function: {type: string}
