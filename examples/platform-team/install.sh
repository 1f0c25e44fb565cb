#!/bin/sh
# Installs or upgrades this example with Helm. The arguments after the chart go to Helm:
#
#   sh install.sh ../../deploy/helm/tenantry --set image.repository=example.com/tenantry
set -eu
here=$(dirname "$0")
for file in "$here"/manifests/*.yaml; do
	set -- "$@" --set-file "files.$(basename "$file")=$file"
done
# The release gives the config its name and its namespace, and the chart lists the files.
exec helm upgrade --install platform "$@" --namespace tenantry-system --create-namespace \
	--set-string config.selector=example.com/tenant=true --set config.provision.maxDeletes=50
