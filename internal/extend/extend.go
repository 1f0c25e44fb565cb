// Package extend hands this module's adapters single pieces of a Manager that are not public:
// its watch machinery, and the stages of the lifecycle that only a cache needs. A subscriber's
// lifecycle needs none of them.
package extend

import (
	"context"
	"sync/atomic"

	"github.com/tenantry/tenantry/informers"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/internal/namespaces/discovery"
	"github.com/tenantry/tenantry/internal/namespaces/receipts"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/shard"
)

// Contents are the pieces of one Manager.
type Contents struct {
	Sources   *informers.Env
	Discovery *discovery.Discovery
	Receipts  *receipts.Keeper
	Mirror    func() (*informers.Env, error)
	Silent    *atomic.Bool
	Named     bool // its name was chosen, and is not the default
}

// Pieces is embedded in the Manager, so that the functions here can find them.
type Pieces struct{ contents *Contents }

// New hides the contents from the Manager's users.
func New(contents Contents) Pieces { return Pieces{&contents} }

func (p Pieces) pieces() Contents { return *p.contents }

// A Manager is a *tenantry.Manager.
type Manager interface{ pieces() Contents }

// AllSources is Sources for the tenants of all replicas. It is called once, before Run.
func AllSources(m Manager) (*informers.Env, error) { return m.pieces().Mirror() }

// Receipts takes a subscriber whose Remove must be sure, on an adapter's terms.
func Receipts(m Manager) *receipts.Keeper { return m.pieces().Receipts }

// Sources returns what a cache is made of.
func Sources(m Manager) *informers.Env { return m.pieces().Sources }

// Feeds returns the list-and-watch loops, for watches that also cover namespaces which are not tenants.
func Feeds(m Manager) *feed.Env { return m.pieces().Sources.Feeds }

// Ledger is where such a watch accounts for its objects.
func Ledger(m Manager) *leak.Ledger { return m.pieces().Sources.Ledger }

// Discovery returns the watch on Namespaces, for an adapter that follows their conditions.
func Discovery(m Manager) *discovery.Discovery { return m.pieces().Discovery }

// Deletions is [discovery.Discovery.Deletions].
func Deletions(m Manager) func(namespace string) bool { return m.pieces().Discovery.Deletions() }

// Shards are the part of a [shard.Table] that changes nothing.
type Shards interface {
	Selected() int
	Gauges() []metrics.Shard
	Status(namespace string) (shard.TenantStatus, bool)
}

// Table shows the shards.
func Table(m Manager) Shards { return m.pieces().Sources.Table }

// Finally calls fn when the tenants have stopped and the connections are still open.
func Finally(m Manager, fn func(context.Context)) { m.pieces().Sources.Services.Finally(fn) }

// Silence leaves the conditions to another process of the same name, or takes them back.
func Silence(m Manager, silent bool) { m.pieces().Silent.Store(silent) }

// Named reports whether the Manager's name was chosen.
func Named(m Manager) bool { return m.pieces().Named }
