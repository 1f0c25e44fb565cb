#!/usr/bin/env bash
# Builds Fission's bundle from a patched copy of the source in the Go module cache.
#
#   build.sh OUTPUT          on Tenantry
#   build.sh OUTPUT stock    with only the patch that lets it compile, for comparison
#
# patches/2-tenancy.patch makes each manager and controller through tenancy/, and adds the executor's hooks.
# To change a patch, apply the ones before it to a copy of Fission under git, commit, edit, and save "git diff -U1".
set -euo pipefail

output=${1:?usage: build.sh OUTPUT [stock]}
here=$(cd "$(dirname "$0")" && pwd)
case ${2-} in
'') patches=("$here"/patches/*.patch) ;;
stock) patches=("$here"/patches/1-dependencies.patch) ;;
*) echo "build.sh: unknown variant '$2'; use 'stock' or nothing" >&2 && exit 2 ;;
esac
go=${GO:-go}
module=github.com/fission/fission
mkdir -p "$(dirname "$output")"
output=$(cd "$(dirname "$output")" && pwd)/$(basename "$output")

cd "$here"
$go mod download $module
original=$($go list -m -f '{{.Dir}}' $module)
version=$($go list -m -f '{{.Version}}' $module)

# Both variants use one path, so that they share Go's build cache. Build them one after the other.
work=$(dirname "$output")/.fission-src
rm -rf "$work"
mkdir -p "$work/fission"
cp -R "$original"/{cmd,pkg,go.mod} "$work/fission"
chmod -R u+w "$work"
for patch in "${patches[@]}"; do
	# The ceiling keeps git from taking the paths for those of a repository above.
	if ! (cd "$work/fission" && unset GIT_DIR GIT_WORK_TREE && GIT_CEILING_DIRECTORIES=$work git apply "$patch"); then
		echo "build.sh: $(basename "$patch") does not apply to Fission $version; see docs/library/fission.md" >&2
		exit 1
	fi
done

cp go.mod go.sum "$work"
$go mod edit -replace "$module=$work/fission" "$work/go.mod"
CGO_ENABLED=0 $go build -modfile "$work/go.mod" -buildvcs=false -o "$output" \
	-ldflags "-s -w -X $module/pkg/info.Version=$version" $module/cmd/fission-bundle
