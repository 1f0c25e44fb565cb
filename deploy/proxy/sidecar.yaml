apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      initContainers:
        - name: tenantry-proxy
          image: tenantry
          restartPolicy: Always
          envFrom:
            - configMapRef: {name: tenantry-proxy}
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          args:
            - proxy
            - --selector=$(SELECTOR)
            - --on-leave=$(ON_LEAVE)
            - --namespaces=$(POD_NAMESPACE) # for the controller's Leases
            - --write-kubeconfig=/run/tenantry/kubeconfig
            - --write-account=/run/tenantry
            - --listen=:18080
            - --admin-listen=127.0.0.1:18081
          ports:
            - {name: tenantry, containerPort: 18080}
          startupProbe:
            httpGet: {path: /readyz, port: tenantry}
            periodSeconds: 1
            failureThreshold: 300
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tenantry-proxy, mountPath: /run/tenantry}
            - {name: tenantry-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - name: tenantry-proxy
          emptyDir: {medium: Memory}
        - name: tenantry-token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
