#!/usr/bin/env bash
# Clears up after the bundle of Fission v1.22.0, in the cluster of kubectl's context. Run it once
# the new executor is ready. It can be run again.
#
#   upgrade.sh [FISSION'S NAMESPACE]
set -euo pipefail

home=${1:-fission}
old=tenantry.io/owner=fission-executor
namespaces=$(kubectl get serviceaccounts,roles,rolebindings -A -l $old -o jsonpath='{range .items[*]}{.metadata.namespace}{"\n"}{end}' | sort -u)
ready=$(kubectl get fissiontenants -o jsonpath='{range .items[*]}{.spec.namespace}={.status.conditions[?(@.type=="Ready")].status}{"\n"}{end}')

kept=0
for namespace in $namespaces; do
	if ! grep -qxF "$namespace=True" <<<"$ready"; then
		echo "$namespace has no ready FissionTenant, so its accounts stay. To remove them: kubectl -n $namespace delete serviceaccounts,roles,rolebindings -l $old" >&2
		kept=1
		continue
	fi
	# Running Pods have the accounts' tokens, so the tenant controller gets them as they are. It has made bindings of its own.
	kubectl -n "$namespace" delete roles,rolebindings -l $old
	kubectl -n "$namespace" annotate serviceaccounts -l $old tenantry.io/digest- tenantry.io/entries- tenantry.io/namespace-uid- tenantry.io/origin-
	kubectl -n "$namespace" label serviceaccounts -l $old --overwrite app.kubernetes.io/managed-by=fission-tenant-controller tenantry.io/owner- tenantry.io/tenant-
done

kubectl -n "$home" delete --ignore-not-found configmap/fission-executor-provisioned-kinds {role,rolebinding}/tenantry-bundle-executor
kubectl delete --ignore-not-found clusterrolebindings,clusterroles \
	tenantry-bundle-{executor,router,buildermgr,timer,kubewatcher,kafka,keda,canaryconfig,storagesvc}
exit $kept
