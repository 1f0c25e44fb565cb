// Package extend hands this module's adapters single pieces of a Manager that are not public:
// its watch machinery, and the stages of the lifecycle that only a cache needs. A subscriber's
// lifecycle needs none of them.
package extend

import (
	"sync/atomic"

	"github.com/tenantry/tenantry/informers"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/namespaces/discovery"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/shard"
)

// Pieces is embedded in the Manager, so that the functions here can find them.
type Pieces struct {
	sources   *informers.Env
	discovery *discovery.Discovery
	table     *shard.Table
	silent    *atomic.Bool
	named     bool
}

// New returns the pieces of one Manager. named says that its name was chosen, and not the default.
func New(sources *informers.Env, d *discovery.Discovery, table *shard.Table, silent *atomic.Bool, named bool) Pieces {
	return Pieces{sources, d, table, silent, named}
}

func (p Pieces) pieces() Pieces { return p }

// A Manager is a *tenantry.Manager.
type Manager interface{ pieces() Pieces }

// Sources returns what a cache is made of.
func Sources(m Manager) *informers.Env { return m.pieces().sources }

// Feeds returns the list-and-watch loops, for watches that also cover namespaces which are not tenants.
func Feeds(m Manager) *feed.Env { return m.pieces().sources.Feeds }

// Ledger is where such a watch accounts for its objects.
func Ledger(m Manager) *leak.Ledger { return m.pieces().sources.Ledger }

// Discovery returns the watch on Namespaces, for an adapter that follows their conditions.
func Discovery(m Manager) *discovery.Discovery { return m.pieces().discovery }

// Deletions is [discovery.Discovery.Deletions].
func Deletions(m Manager) func(namespace string) bool { return m.pieces().discovery.Deletions() }

// Selected counts the tenants of all replicas.
func Selected(m Manager) int { return m.pieces().table.Selected() }

// Silence leaves the conditions to another process of the same name, or takes them back.
func Silence(m Manager, silent bool) { m.pieces().silent.Store(silent) }

// Named reports whether the Manager's name was chosen.
func Named(m Manager) bool { return m.pieces().named }
