# Needs only Go and make. TENANTRY_KUBE_VERSION=1.34 or 1.37 picks the local cluster's version.

GO ?= go
# A version that conda-forge has, which saves building it.
GOLANGCI_LINT_VERSION := 2.12.2
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tenantry/tools
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint

PACKAGES ?= ./...
TESTFLAGS ?=
TENANTS ?= 500
DURATION ?=
STAY ?=
LOADFLAGS ?=
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
SYSTEM = $(shell $(GO) env GOOS)
PLATFORMS ?= $(SYSTEM)/$(shell $(GO) env GOARCH)
IMAGE ?= tenantry

# Fission's bundle is built in a module of its own, so that Tenantry does not depend on Fission.
FISSION := compat/fission/bundle
# Likewise deploy/, for the browser driver, the dashboard SDK, the image library and apidiff.
MODULES := . deploy $(FISSION)

# The race detector needs cgo, and so a C compiler.
RACE = $(shell test "$$($(GO) env CGO_ENABLED)" = 1 && command -v $$($(GO) env CC | cut -d' ' -f1) >/dev/null && echo -race)

# Everything else is built without cgo, so that the dependencies compile once for the build, the
# linter, the tests and the control plane. go test's own vet would go through them all again.
TEST = $(GO) test -vet=off -timeout 20m
# Many tests wait, so more run at once than there may be cores.
RUN_TESTS = CGO_ENABLED=$(if $(RACE),1,0) GORACE=atexit_sleep_ms=0 bin/progress $(TEST) $(RACE) -parallel 4 $(TESTFLAGS)

.PHONY: help build dist image demo demo-proxy test test-slow test-unit test-model test-server test-fission fission-bundle fission-bundle-stock fission-load test-ops test-node test-fission-node test-tutorials test-upgrade compat smoke vet lint cluster-binaries bin/progress bin/image bin/loadtest

help:
	@echo 'make build          build bin/tenantry'
	@echo 'make dist           build release binaries in dist/ (PLATFORMS="linux/amd64 linux/arm64", VERSION=v1.2.3)'
	@echo 'make image          write image archives in dist/, with no Docker (PLATFORMS and VERSION as above, IMAGE=tenantry)'
	@echo 'make demo           run the daemon on a throwaway local cluster (TENANTS=500, DURATION=10s, STAY=1)'
	@echo 'make demo-proxy     confine kubectl to the tenants on such a cluster; needs kubectl'
	@echo 'make test           run the unit and integration tests (PACKAGES=./..., TESTFLAGS=-v)'
	@echo 'make test-slow      run those that need a control plane of their own, hundreds of tenants or a long wait'
	@echo 'make test-unit      test only the packages that need no API server'
	@echo "make test-model     run provisioning's model at length (TESTFLAGS=-rapid.seed=0 for new orders of events)"
	@echo 'make test-server    test only the packages whose results depend on the Kubernetes version'
	@echo 'make fission-bundle build bin/fission-bundle: Fission on Tenantry'
	@echo "make test-fission   test that bundle's processes on a local cluster; needs Linux, helm and kubectl"
	@echo "make test-fission-node run Fission's chart with that bundle in real Pods; needs what test-node does"
	@echo 'make fission-load   compare that bundle with two stock modes (LOADFLAGS="-tenants 500 -churn 0")'
	@echo 'make test-ops       test the chart, image, dashboards, alerts and status page; see docs/design/contributing.md for its programs'
	@echo 'make test-node      test the chart and the image in real Pods, in a QEMU guest; needs root on Debian, and micromamba'
	@echo "make test-tutorials run the tutorials, and check every other command in the docs; needs kubectl and helm"
	@echo "make test-upgrade   hand a cluster from each release's daemon to this one; needs helm"
	@echo "make compat         check that the current release's API, commands, flags, config keys, routes and metrics still exist"
	@echo 'make smoke          run every benchmark and load scenario once at a small size, judging all but the costs'
	@echo 'make vet            build and vet every module, and check that each is tidy'
	@echo 'make lint           run golangci-lint on every module, installing it on first use'

build:
	CGO_ENABLED=0 $(GO) build -o bin/tenantry ./cmd/tenantry

dist:
	set -e; for platform in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} $(GO) build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' \
			-o dist/$${platform%/*}-$${platform#*/}/tenantry ./cmd/tenantry; \
		cp LICENSE dist/$${platform%/*}-$${platform#*/}/; \
	done

# An image is for Linux, wherever it is made.
image: SYSTEM = linux
image: bin/image
	$(MAKE) dist PLATFORMS='$(PLATFORMS)' VERSION='$(VERSION)'
	set -e; for platform in $(PLATFORMS); do \
		dir=dist/$${platform%/*}-$${platform#*/}; \
		bin/image -binary $$dir/tenantry -license LICENSE -platform $$platform -tag '$(IMAGE):$(VERSION)' -out $$dir/image.tar; \
	done

bin/image:
	CGO_ENABLED=0 $(GO) build -C deploy -o ../$@ ./image

demo: build
	@bin/tenantry demo --tenants $(TENANTS) $(if $(DURATION),--duration $(DURATION)) $(if $(filter-out 0 false no,$(STAY)),--stay)

demo-proxy:
	@bash -euvc "trap 'kill \$$(jobs -p) 2>/dev/null || true; wait' EXIT; $$(awk '/^```/ { code = /sh$$/; next } code' docs/proxy/tutorial.md)"

test: cluster-binaries bin/progress
	@$(if $(RACE),:,echo 'No C compiler, or cgo is off: testing without the race detector.')
	@echo 'Left to "make test-slow": the tests named TestSlow...'
	$(RUN_TESTS) -skip '^TestSlow' $(PACKAGES)

test-slow: cluster-binaries bin/progress
	packages=$$(.ci/packages slow $(PACKAGES)) && $(RUN_TESTS) -run '^TestSlow' $$packages

# There is no Kubernetes "none", so a test that starts a server after all fails.
test-unit: bin/progress
	@echo 'Left to "make test", since they can start a server:' $$(.ci/packages server $(PACKAGES))
	packages=$$(.ci/packages unit $(PACKAGES)) && TENANTRY_KUBE_VERSION=none $(RUN_TESTS) -skip '^TestSlow' $$packages

# For the second Kubernetes version. "make test" has looked for races in the same code.
test-server: cluster-binaries bin/progress
	packages=$$(.ci/packages versioned $(PACKAGES)) && CGO_ENABLED=0 bin/progress $(TEST) -parallel 4 $(TESTFLAGS) $$packages

# The race detector would make this ten times slower, so "make test" runs a small part of it.
test-model:
	CGO_ENABLED=0 $(TEST) -count=1 ./internal/provisioning/apply -thorough -rapid.checks 200 $(TESTFLAGS)

fission-bundle:
	GO='$(GO)' $(FISSION)/build.sh bin/fission-bundle

# The two builds share a folder, so this one waits.
fission-bundle-stock: fission-bundle
	GO='$(GO)' $(FISSION)/build.sh bin/fission-bundle-stock stock

# Fission's servers listen on every address, so they get a network of their own.
NO_NETWORK := unshare --net --map-root-user

fission-load: fission-bundle-stock cluster-binaries
	cd $(FISSION) && CGO_ENABLED=0 $(GO) run -exec '$(NO_NETWORK)' ./load -ours '$(CURDIR)/bin/fission-bundle' -stock '$(CURDIR)/bin/fission-bundle-stock' $(LOADFLAGS)

# The other modules run without the race detector, which would mean compiling their dependencies twice.
test-fission: fission-bundle-stock cluster-binaries
	cd $(FISSION) && CGO_ENABLED=0 $(TEST) -exec '$(NO_NETWORK)' $(TESTFLAGS) ./...

test-ops: build cluster-binaries
	cd deploy && CGO_ENABLED=0 $(TEST) -count=1 ./generate ./image
	cd deploy && CGO_ENABLED=0 $(TEST) -count=1 ./opstest $(TESTFLAGS)

# Everything is fetched first, since nothing can be downloaded inside the network namespace.
test-node: export TENANTRY_KUBE_VERSION := 1.34
test-node: build cluster-binaries
	$(MAKE) image PLATFORMS=linux/amd64 IMAGE=tenantry VERSION=today
	node=$$(timeout 20m .ci/node) && released=$$(GO='$(GO)' .ci/released --current) && \
	CGO_ENABLED=0 GOWORK=off $(GO) build -C "$$released" -buildvcs=false -ldflags '-s -w' -o '$(CURDIR)/bin/released' ./cmd/tenantry && \
	bin/image -binary bin/released -license "$$released/LICENSE" -platform linux/amd64 -tag tenantry:released -out bin/released.tar && \
	cd deploy && PATH=$$node:$$PATH TENANTRY_NODE=$$node TENANTRY_RELEASED=$$released \
		TENANTRY_IMAGES='$(CURDIR)/dist/linux-amd64/image.tar:$(CURDIR)/bin/released.tar' \
		CGO_ENABLED=0 $(TEST) -tags ops -count=1 -exec 'unshare --net' -v ./nodetest -run TestChart $(TESTFLAGS)

test-fission-node: export TENANTRY_KUBE_VERSION := 1.34
test-fission-node: fission-bundle cluster-binaries
	cd $(FISSION) && CGO_ENABLED=0 $(GO) build -ldflags '-s -w' -o '$(CURDIR)/bin/' github.com/fission/fission/cmd/fetcher ./internal/runtime
	node=$$(timeout 20m .ci/node) && source=$$($(GO) list -C $(FISSION) -m -f '{{.Dir}}' github.com/fission/fission) && \
	cd deploy && PATH=$$node:$$PATH TENANTRY_NODE=$$node TENANTRY_FISSION=$$source \
		CGO_ENABLED=0 $(TEST) -tags ops -count=1 -timeout 30m -exec 'unshare --net' -v ./nodetest -run TestFission $(TESTFLAGS)

# The tutorials need kubectl, and so have a build tag.
test-tutorials: build bin/loadtest cluster-binaries
	CGO_ENABLED=0 $(TEST) -tags ops -count=1 ./docs $(TESTFLAGS)
	cd deploy && CGO_ENABLED=0 $(TEST) -count=1 ./docstest $(TESTFLAGS)

bin/loadtest:
	CGO_ENABLED=0 $(GO) build -o $@ ./cmd/loadtest

AGAINST_RELEASES = released=$$(GO='$(GO)' .ci/released $(1)) && cd deploy && TENANTRY_RELEASED=$$released CGO_ENABLED=0 $(TEST) -count=1 ./releasetest

compat: build cluster-binaries
	$(call AGAINST_RELEASES,--current) -run '^TestCompat' $(TESTFLAGS)

# These tests mostly wait, so all run at once.
test-upgrade: build cluster-binaries
	$(call AGAINST_RELEASES) -skip '^TestCompat' -parallel 24 $(TESTFLAGS)

bin/progress:
	@CGO_ENABLED=0 $(GO) build -o $@ ./internal/testing/progress

# A step of its own, so that the tests' time limit need not cover a build of Kubernetes.
cluster-binaries:
	@CGO_ENABLED=0 $(GO) run ./internal/localcluster/fetch

# The flags that make each scenario small. These mostly wait, so three run at once, the longest first.
SMOKE := startup churn outage admission events soak faults noisy kill onboard memory operator-memory daemon-memory proxy longlist cut sparse
smoke.startup := --tenants 20 --others 20 --functions 1
smoke.churn := --tenants 10 --others 10 --joins 10
smoke.outage := --tenants 20 --down 3s --contenders tenantry,per-namespace/list
smoke.admission := --tenants 20 --hung 3 --window 1s
smoke.events := --tenants 10 --others 10 --rounds 2
smoke.soak := --tenants 10 --others 5 --duration 5s
smoke.faults := --tenants 20 --others 10 --churn 20
smoke.noisy := --tenants 20 --burst 40 --updates 400
smoke.kill := --tenants 20 --others 10 --kills 5 --daemon bin/tenantry
smoke.onboard := --tenants 20 --concurrency 8
smoke.memory := --tenants 10
# Enough for a tenant in each shard, since it waits until each replica has some.
smoke.operator-memory := --tenants 60 --rest 0s
smoke.daemon-memory := --tenants 5 --daemon bin/tenantry
smoke.proxy := --tenants 5 --others 10 --events 20 --daemon bin/tenantry
smoke.longlist := --tenants 5
smoke.cut := --tenants 5 --contenders tenantry
smoke.sparse := --tenants 5 --others 495
UNJUDGED := --judge-costs=false --out results/smoke
DRILL := --tenants 40 --pods 2 --lease 5s --drain 2s $(UNJUDGED)

# The last three hold short Leases, and so run alone.
smoke: build bin/loadtest
	CGO_ENABLED=0 $(TEST) -run '^$$' -bench . -benchtime 1x -short ./bench
	$(MAKE) --jobs=3 $(if $(filter output-sync,$(.FEATURES)),--output-sync) $(SMOKE:%=smoke-%)
	bin/loadtest operator --tenants 40 --flood 400 --window 1s --lease 5s $(UNJUDGED)
	bin/loadtest replicas $(DRILL)
	bin/loadtest rolling-update $(DRILL) --updates 2

smoke-%:
	bin/loadtest $* --runs 1 $(UNJUDGED) $(smoke.$*)

vet:
	CGO_ENABLED=0 $(GO) build ./...
	set -e; for module in $(MODULES); do $(GO) mod tidy -C $$module -diff; CGO_ENABLED=0 $(GO) vet -C $$module -tags ops ./...; done

# The linter's cache holds absolute paths, and gives false findings once the checkout that filled it is gone.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/.lint-cache
lint: $(GOLANGCI_LINT)
	set -e; for module in $(if $(filter ./...,$(PACKAGES)),$(MODULES),.); do (cd $$module && CGO_ENABLED=0 '$(GOLANGCI_LINT)' run $(PACKAGES)); done

$(GOLANGCI_LINT):
	if command -v micromamba >/dev/null && MAMBA_REGISTER_ENVS=false micromamba create --yes --quiet --root-prefix '$(TOOLS)/mamba' \
		--prefix '$(@D)/env' --override-channels -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION); then \
		ln -sf env/bin/golangci-lint '$@'; \
	else \
		CGO_ENABLED=0 GOBIN='$(@D)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION); \
	fi
