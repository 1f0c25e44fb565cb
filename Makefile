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

# The race detector needs cgo, and so a C compiler.
RACE = $(shell test "$$($(GO) env CGO_ENABLED)" = 1 && command -v $$($(GO) env CC | cut -d' ' -f1) >/dev/null && echo -race)

.PHONY: help build demo test lint loadtest-smoke cluster-binaries

help:
	@echo 'make build   build bin/tenantry'
	@echo 'make demo    run the daemon on a throwaway local cluster (TENANTS=500, DURATION=10s, STAY=1)'
	@echo 'make test    run the unit and integration tests (PACKAGES=./..., TESTFLAGS=-v)'
	@echo 'make lint    run golangci-lint, installing it on first use'
	@echo 'make loadtest-smoke   run every load scenario once at a small size, judging all but the costs'

build:
	CGO_ENABLED=0 $(GO) build -o bin/tenantry ./cmd/tenantry

demo: build
	@bin/tenantry demo --tenants $(TENANTS) $(if $(DURATION),--duration $(DURATION)) $(if $(filter-out 0 false no,$(STAY)),--stay)

test: cluster-binaries
	@$(if $(RACE),:,echo 'No C compiler, or cgo is off: testing without the race detector.')
	$(if $(RACE),,CGO_ENABLED=0 )$(GO) test $(RACE) -timeout 20m $(TESTFLAGS) $(PACKAGES)

# A step of its own, so that the tests' time limit need not cover a build of Kubernetes.
cluster-binaries:
	@CGO_ENABLED=0 $(GO) run ./internal/localcluster/fetch

SMOKE = bin/loadtest $(1) --runs 1 --judge-costs=false

loadtest-smoke: build
	CGO_ENABLED=0 $(GO) build -o bin/loadtest ./cmd/loadtest
	$(call SMOKE,startup) --tenants 30 --others 30
	$(call SMOKE,faults) --tenants 20 --others 10 --churn 20
	$(call SMOKE,outage) --tenants 20 --down 3s --contenders tenantry,per-namespace/list
	$(call SMOKE,noisy) --tenants 20 --burst 40 --updates 400
	$(call SMOKE,kill) --tenants 20 --others 10 --kills 5 --daemon bin/tenantry
	$(call SMOKE,sparse) --tenants 5 --others 495

lint: $(GOLANGCI_LINT)
	CGO_ENABLED=0 '$(GOLANGCI_LINT)' run $(PACKAGES)

$(GOLANGCI_LINT):
	CGO_ENABLED=0 GOBIN='$(@D)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
