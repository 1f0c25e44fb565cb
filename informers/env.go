package informers

import (
	"sync"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/shard"
)

// Env is what the sources of one manager share. Its exported fields are required, and never change.
type Env struct {
	Scheme          *runtime.Scheme
	Shards, Workers int
	Feeds           *feed.Env
	Table           *shard.Table
	Parts           *lifecycle.Parts
	Services        *lifecycle.Services
	Ledger          *leak.Ledger
	// Discovered closes once the tenants found at start are known, and Assigned once
	// this process has taken its first share of the shards.
	Discovered, Assigned <-chan struct{}

	mu      sync.Mutex // guards sources and each source's count of views
	sources map[string]namedSource
}

// namedSource is a source, whatever the type of its objects.
type namedSource interface{ Name() string }
