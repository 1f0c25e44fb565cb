# Needs only Go and make. TENANTRY_KUBE_VERSION=1.34 or 1.37 picks the local cluster's version.

GO ?= go
GOLANGCI_LINT_VERSION := v2.15.0
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tenantry/tools
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint

PACKAGES ?= ./...
TESTFLAGS ?=
TENANTS ?= 500
DURATION ?=
STAY ?=
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
PLATFORMS ?= $(shell $(GO) env GOOS)/$(shell $(GO) env GOARCH)

# Fission's executor runs in a module of its own, so that Tenantry does not depend on Fission.
FISSION := compat/fission/e2e

# The race detector needs cgo, and so a C compiler.
RACE = $(shell test "$$($(GO) env CGO_ENABLED)" = 1 && command -v $$($(GO) env CC | cut -d' ' -f1) >/dev/null && echo -race)

.PHONY: help build dist demo test test-fission test-ops smoke vet lint cluster-binaries

help:
	@echo 'make build          build bin/tenantry'
	@echo 'make dist           build release binaries in dist/ (PLATFORMS="linux/amd64 linux/arm64", VERSION=v1.2.3)'
	@echo 'make demo           run the daemon on a throwaway local cluster (TENANTS=500, DURATION=10s, STAY=1)'
	@echo 'make test           run the unit and integration tests (PACKAGES=./..., TESTFLAGS=-v)'
	@echo "make test-fission   run Fission's own executor on Tenantry's informers"
	@echo 'make test-ops       test the chart, dashboards, alerts and status page; see docs/contributing.md for its programs'
	@echo 'make smoke          run every benchmark and load scenario once at a small size, judging all but the costs'
	@echo 'make vet            build and vet both modules'
	@echo 'make lint           run golangci-lint on both modules, installing it on first use'

build:
	CGO_ENABLED=0 $(GO) build -o bin/tenantry ./cmd/tenantry

dist:
	set -e; for platform in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} $(GO) build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' \
			-o dist/$${platform%/*}-$${platform#*/}/tenantry ./cmd/tenantry; \
		cp LICENSE dist/$${platform%/*}-$${platform#*/}/; \
	done

demo: build
	@bin/tenantry demo --tenants $(TENANTS) $(if $(DURATION),--duration $(DURATION)) $(if $(filter-out 0 false no,$(STAY)),--stay)

test: cluster-binaries
	@$(if $(RACE),:,echo 'No C compiler, or cgo is off: testing without the race detector.')
	$(if $(RACE),,CGO_ENABLED=0 )$(GO) test $(RACE) -timeout 20m $(TESTFLAGS) $(PACKAGES)

# These two run without the race detector, which would mean compiling Fission and the browser driver twice.
test-fission: cluster-binaries
	CGO_ENABLED=0 $(GO) test -C $(FISSION) $(TESTFLAGS) ./...

test-ops: build cluster-binaries
	CGO_ENABLED=0 $(GO) test -tags ops -count=1 ./internal/opstest $(TESTFLAGS)

# A step of its own, so that the tests' time limit need not cover a build of Kubernetes.
cluster-binaries:
	@CGO_ENABLED=0 $(GO) run ./internal/localcluster/fetch

SMOKE = bin/loadtest $(1) --runs 1 --judge-costs=false --out results/smoke
DRILL = bin/loadtest $(1) --tenants 40 --pods 2 --lease 5s --drain 2s --judge-costs=false --out results/smoke

smoke: build
	CGO_ENABLED=0 $(GO) test -run '^$$' -bench . -benchtime 1x -short ./bench
	CGO_ENABLED=0 $(GO) build -o bin/loadtest ./cmd/loadtest
	$(call SMOKE,startup) --tenants 20 --others 20 --functions 1
	$(call SMOKE,churn) --tenants 10 --others 10 --joins 10
	$(call SMOKE,events) --tenants 10 --others 10 --rounds 2
	$(call SMOKE,soak) --tenants 10 --others 5 --duration 5s
	$(call SMOKE,faults) --tenants 20 --others 10 --churn 20
	$(call SMOKE,outage) --tenants 20 --down 3s --contenders tenantry,per-namespace/list
	$(call SMOKE,noisy) --tenants 20 --burst 40 --updates 400
	$(call SMOKE,kill) --tenants 20 --others 10 --kills 5 --daemon bin/tenantry
	$(call SMOKE,sparse) --tenants 5 --others 495
	$(call DRILL,replicas)
	$(call DRILL,rolling-update) --updates 2

# Without cgo these share one build cache with the linter and the control plane.
vet:
	CGO_ENABLED=0 $(GO) build ./...
	CGO_ENABLED=0 $(GO) vet -tags ops ./...
	CGO_ENABLED=0 $(GO) vet -C $(FISSION) ./...

lint: $(GOLANGCI_LINT)
	CGO_ENABLED=0 '$(GOLANGCI_LINT)' run $(PACKAGES)
	$(if $(filter ./...,$(PACKAGES)),cd $(FISSION) && CGO_ENABLED=0 '$(GOLANGCI_LINT)' run)

$(GOLANGCI_LINT):
	CGO_ENABLED=0 GOBIN='$(@D)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
