//go:build tools

package bundle

// This keeps the bundle's dependencies in go.mod.
import (
	_ "github.com/fission/fission/cmd/fetcher"
	_ "github.com/fission/fission/cmd/fission-bundle"
)
