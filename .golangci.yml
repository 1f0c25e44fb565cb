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
