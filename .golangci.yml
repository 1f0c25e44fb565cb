version: "2"

run:
  timeout: 15m
  build-tags: [ops]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - misspell
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - revive
    - testifylint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        library:
          # Importing the library must not pull in what only the commands, adapters and tests need.
          files:
            - "!$test"
            - "!**/bench/**"
            - "!**/cmd/**"
            - "!**/compat/**"
            - "!**/examples/**"
            - "!**/leaktest/**"
            - "!**/loadtest/**"
          deny:
            - pkg: sigs.k8s.io/controller-runtime
              desc: only compat and the load tests may depend on it
            - pkg: github.com/spf13/cobra
              desc: only commands may depend on it
            - pkg: go.uber.org/goleak
              desc: use leak/leaktest, from tests

        # The layers, from the top. Tests may import any of them. "$" ends an exact import path.
        users:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/cmd/**"
            - "${config-path}/loadtest/**"
            - "${config-path}/bench/**"
            - "${config-path}/examples/**"
            - "${config-path}/deploy/**"
            - "${config-path}/compat/fission/bundle/**"
          deny:
            - {pkg: github.com/tenantry/tenantry/cmd, desc: it holds only main packages}
        app:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/internal/app/**"
          deny: &layers
            - pkg: github.com/tenantry/tenantry
              desc: a layer imports only those below it; see .golangci.yml
          allow:
            - github.com/tenantry/tenantry/internal/app
            - github.com/tenantry/tenantry/internal/localcluster
            - github.com/tenantry/tenantry/compat
            - github.com/tenantry/tenantry/statuspage
            - github.com/tenantry/tenantry/subscribers
            - github.com/tenantry/tenantry/internal/provisioning
            - github.com/tenantry/tenantry/internal/spelling
            - github.com/tenantry/tenantry$
            - github.com/tenantry/tenantry/internal/extend
            - github.com/tenantry/tenantry/informers
            - github.com/tenantry/tenantry/shard/lease
            - github.com/tenantry/tenantry/internal/namespaces
            - github.com/tenantry/tenantry/internal/lifecycle
            - github.com/tenantry/tenantry/shard$
            - github.com/tenantry/tenantry/internal/kube
            - github.com/tenantry/tenantry/dispatch
            - github.com/tenantry/tenantry/resync
            - github.com/tenantry/tenantry/leak$
            - github.com/tenantry/tenantry/internal/part
            - github.com/tenantry/tenantry/internal/metrics
        adapters:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/compat/**"
            - "!${config-path}/compat/fission/bundle/**"
            - "${config-path}/statuspage/**"
          deny: *layers
          allow:
            - github.com/tenantry/tenantry/compat/ctrlcache/internal
            - github.com/tenantry/tenantry/subscribers
            - github.com/tenantry/tenantry/internal/provisioning
            - github.com/tenantry/tenantry/internal/spelling
            - github.com/tenantry/tenantry$
            - github.com/tenantry/tenantry/internal/extend
            - github.com/tenantry/tenantry/informers
            - github.com/tenantry/tenantry/shard/lease
            - github.com/tenantry/tenantry/internal/namespaces
            - github.com/tenantry/tenantry/internal/lifecycle
            - github.com/tenantry/tenantry/shard$
            - github.com/tenantry/tenantry/internal/kube
            - github.com/tenantry/tenantry/dispatch
            - github.com/tenantry/tenantry/resync
            - github.com/tenantry/tenantry/leak$
            - github.com/tenantry/tenantry/internal/part
            - github.com/tenantry/tenantry/internal/metrics
        subscribers:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/subscribers/**"
          deny: *layers
          allow:
            - github.com/tenantry/tenantry/internal/provisioning
            - github.com/tenantry/tenantry/internal/spelling
            - github.com/tenantry/tenantry$
            - github.com/tenantry/tenantry/internal/extend
            - github.com/tenantry/tenantry/informers
            - github.com/tenantry/tenantry/shard/lease
            - github.com/tenantry/tenantry/internal/namespaces
            - github.com/tenantry/tenantry/internal/lifecycle
            - github.com/tenantry/tenantry/shard$
            - github.com/tenantry/tenantry/internal/kube
            - github.com/tenantry/tenantry/dispatch
            - github.com/tenantry/tenantry/resync
            - github.com/tenantry/tenantry/leak$
            - github.com/tenantry/tenantry/internal/part
            - github.com/tenantry/tenantry/internal/metrics
        provisioning:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/internal/provisioning/**"
          deny: *layers
          allow:
            - github.com/tenantry/tenantry/internal/provisioning
            - github.com/tenantry/tenantry/internal/spelling
            - github.com/tenantry/tenantry$
            - github.com/tenantry/tenantry/internal/extend
            - github.com/tenantry/tenantry/informers
            - github.com/tenantry/tenantry/shard/lease
            - github.com/tenantry/tenantry/internal/namespaces
            - github.com/tenantry/tenantry/internal/lifecycle
            - github.com/tenantry/tenantry/shard$
            - github.com/tenantry/tenantry/internal/kube
            - github.com/tenantry/tenantry/dispatch
            - github.com/tenantry/tenantry/resync
            - github.com/tenantry/tenantry/leak$
            - github.com/tenantry/tenantry/internal/part
            - github.com/tenantry/tenantry/internal/metrics
        root:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/*.go"
            - "${config-path}/internal/extend/**"
          deny: *layers
          allow:
            - github.com/tenantry/tenantry/internal/extend
            - github.com/tenantry/tenantry/informers
            - github.com/tenantry/tenantry/shard/lease
            - github.com/tenantry/tenantry/internal/namespaces
            - github.com/tenantry/tenantry/internal/lifecycle
            - github.com/tenantry/tenantry/shard$
            - github.com/tenantry/tenantry/internal/kube
            - github.com/tenantry/tenantry/dispatch
            - github.com/tenantry/tenantry/resync
            - github.com/tenantry/tenantry/leak$
            - github.com/tenantry/tenantry/internal/part
            - github.com/tenantry/tenantry/internal/metrics
        watches:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/informers/**"
            - "${config-path}/shard/lease/**"
            - "${config-path}/internal/namespaces/**"
          deny: *layers
          allow:
            - github.com/tenantry/tenantry/informers/internal
            - github.com/tenantry/tenantry/internal/namespaces
            - github.com/tenantry/tenantry/internal/lifecycle
            - github.com/tenantry/tenantry/shard$
            - github.com/tenantry/tenantry/internal/kube
            - github.com/tenantry/tenantry/dispatch
            - github.com/tenantry/tenantry/resync
            - github.com/tenantry/tenantry/leak$
            - github.com/tenantry/tenantry/internal/part
            - github.com/tenantry/tenantry/internal/metrics
        lifecycle:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/internal/lifecycle/**"
          deny: *layers
          allow:
            - github.com/tenantry/tenantry/shard$
            - github.com/tenantry/tenantry/internal/kube
            - github.com/tenantry/tenantry/dispatch
            - github.com/tenantry/tenantry/resync
            - github.com/tenantry/tenantry/leak$
            - github.com/tenantry/tenantry/internal/part
            - github.com/tenantry/tenantry/internal/metrics
        shard:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/shard/*.go"
          deny: *layers
          allow:
            - github.com/tenantry/tenantry/internal/kube
            - github.com/tenantry/tenantry/dispatch
            - github.com/tenantry/tenantry/resync
            - github.com/tenantry/tenantry/leak$
            - github.com/tenantry/tenantry/internal/part
            - github.com/tenantry/tenantry/internal/metrics
        kube:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/internal/kube/**"
          deny: *layers
          allow:
            - github.com/tenantry/tenantry/internal/kube
            - github.com/tenantry/tenantry/dispatch
            - github.com/tenantry/tenantry/resync
            - github.com/tenantry/tenantry/leak$
            - github.com/tenantry/tenantry/internal/part
            - github.com/tenantry/tenantry/internal/metrics
        loops:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/dispatch/**"
            - "${config-path}/resync/**"
            - "${config-path}/leak/**"
          deny: *layers
          allow:
            - github.com/tenantry/tenantry/dispatch/internal
            - github.com/tenantry/tenantry/internal/part
            - github.com/tenantry/tenantry/internal/metrics
        bottom:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/internal/part/**"
            - "${config-path}/internal/metrics/**"
            - "${config-path}/internal/spelling/**"
          deny: *layers
        test-support:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/internal/testing/**"
            - "${config-path}/internal/localcluster/**"
          deny: *layers
          allow:
            - github.com/tenantry/tenantry/internal/testing
            - github.com/tenantry/tenantry/internal/localcluster
            - github.com/tenantry/tenantry/dispatch
            - github.com/tenantry/tenantry/leak
        unplaced:
          list-mode: lax
          files:
            - "!$test"
            - "!${config-path}/cmd/**"
            - "!${config-path}/loadtest/**"
            - "!${config-path}/bench/**"
            - "!${config-path}/examples/**"
            - "!${config-path}/deploy/**"
            - "!${config-path}/internal/app/**"
            - "!${config-path}/compat/**"
            - "!${config-path}/statuspage/**"
            - "!${config-path}/subscribers/**"
            - "!${config-path}/internal/provisioning/**"
            - "!${config-path}/*.go"
            - "!${config-path}/internal/extend/**"
            - "!${config-path}/informers/**"
            - "!${config-path}/shard/lease/**"
            - "!${config-path}/internal/namespaces/**"
            - "!${config-path}/internal/lifecycle/**"
            - "!${config-path}/shard/*.go"
            - "!${config-path}/internal/kube/**"
            - "!${config-path}/dispatch/**"
            - "!${config-path}/resync/**"
            - "!${config-path}/leak/**"
            - "!${config-path}/internal/part/**"
            - "!${config-path}/internal/metrics/**"
            - "!${config-path}/internal/spelling/**"
            - "!${config-path}/internal/testing/**"
            - "!${config-path}/internal/localcluster/**"
          deny:
            - {pkg: github.com/tenantry/tenantry, desc: give this folder a layer in .golangci.yml}

        # Within a layer.
        no-back-door:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/subscribers/adopt/**"
            - "${config-path}/subscribers/tenantcache/**"
          deny:
            - {pkg: github.com/tenantry/tenantry/internal, desc: this subscriber is written on the public API alone}
        provisioning-manifest:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/provisioning/manifest/**"]
          deny:
            - {pkg: github.com/tenantry/tenantry/internal/provisioning, desc: each part imports only those before it}
            - {pkg: github.com/tenantry/tenantry/internal/kube, desc: it is pure}
        provisioning-plan:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/provisioning/plan/**"]
          deny:
            - {pkg: github.com/tenantry/tenantry/internal/provisioning, desc: each part imports only those before it}
            - {pkg: github.com/tenantry/tenantry/internal/kube, desc: it is pure}
          allow:
            - github.com/tenantry/tenantry/internal/provisioning/manifest
            - github.com/tenantry/tenantry/internal/kube/alike # which imports only the standard library
        provisioning-policy:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/provisioning/policy/**"]
          deny:
            - {pkg: github.com/tenantry/tenantry/internal/provisioning, desc: each part imports only those before it}
            - {pkg: github.com/tenantry/tenantry/internal/kube, desc: it is pure}
          allow:
            - github.com/tenantry/tenantry/internal/provisioning/manifest
            - github.com/tenantry/tenantry/internal/provisioning/plan
        provisioning-record:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/provisioning/record/**"]
          deny:
            - {pkg: github.com/tenantry/tenantry/internal/provisioning, desc: each part imports only those before it}
          allow:
            - github.com/tenantry/tenantry/internal/provisioning/manifest
            - github.com/tenantry/tenantry/internal/provisioning/plan
            - github.com/tenantry/tenantry/internal/provisioning/policy
        provisioning-inventory:
          list-mode: lax
          files: ["!$test", "${config-path}/internal/provisioning/inventory/**"]
          deny:
            - {pkg: github.com/tenantry/tenantry/internal/provisioning, desc: each part imports only those before it}
          allow:
            - github.com/tenantry/tenantry/internal/provisioning/manifest
            - github.com/tenantry/tenantry/internal/provisioning/plan
            - github.com/tenantry/tenantry/internal/provisioning/policy
            - github.com/tenantry/tenantry/internal/provisioning/record
        beside-namespaces:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/informers/**"
            - "${config-path}/shard/lease/**"
          deny:
            - {pkg: github.com/tenantry/tenantry/internal/namespaces, desc: it is in the same layer}
        informers-receive:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/informers/internal/receive/**"
          deny:
            - {pkg: github.com/tenantry/tenantry/informers, desc: each part imports only those before it}
        informers-store:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/informers/internal/store/**"
          deny:
            - {pkg: github.com/tenantry/tenantry/informers, desc: each part imports only those before it}
          allow:
            - github.com/tenantry/tenantry/informers/internal/receive
        informers-deliver:
          list-mode: lax
          files:
            - "!$test"
            - "${config-path}/informers/internal/deliver/**"
          deny:
            - {pkg: github.com/tenantry/tenantry/informers, desc: each part imports only those before it}
          allow:
            - github.com/tenantry/tenantry/informers/internal/receive
            - github.com/tenantry/tenantry/informers/internal/store
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable:
        - float-compare # metrics that count things are exact
        - require-error # a test may go on after a wrong error
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/tenantry/tenantry

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
