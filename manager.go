package tenantry

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/informers"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/internal/namespaces/conditions"
	"github.com/tenantry/tenantry/internal/namespaces/discovery"
	"github.com/tenantry/tenantry/internal/namespaces/mirror"
	"github.com/tenantry/tenantry/internal/namespaces/receipts"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/resync"
	"github.com/tenantry/tenantry/shard"
	"github.com/tenantry/tenantry/shard/lease"
)

// Manager finds tenants and runs their lifecycles. It is safe for concurrent use.
//
//	Namespace watch ─▶ discovery ─▶ shard 0..N ─▶ BeforeCaches subscribers
//	                                   │          ─▶ caches ◀─ shared watches ◀─ load gate
//	                                   │          ─▶ other subscribers
//	                   conditions ◀────┘          ─▶ event handlers
type Manager struct {
	pieces
	options *Options // with their defaults

	feeds       *feed.Env
	table       *shard.Table
	parts       *lifecycle.Parts
	services    *lifecycle.Services
	ledger      *leak.Ledger
	sources     *informers.Env
	discovery   *discovery.Discovery
	receipts    *receipts.Keeper
	mirror      *mirror.Mirror     // nil unless an adapter watches the tenants of all replicas
	coordinator *lease.Coordinator // nil without Coordination

	// Run closes these in order: the tenants found at start are known, this process has
	// taken its first share of the shards, and those tenants have settled.
	discovered, assigned, ready chan struct{}
}

type pieces = extend.Pieces

// New validates the options and returns a Manager. It does no I/O and starts no
// goroutine.
//
// The Manager makes its own connections from config, without response
// compression and without config.Timeout. It obeys a QPS or RateLimiter that is
// set; with neither, MaxLoads and Workers alone bound its requests. Cluster-wide
// lists use HTTP/1.1, unless config sets Transport or NextProtos.
func New(config *rest.Config, options Options) (*Manager, error) {
	if config == nil {
		return nil, errors.New("tenantry: the rest.Config is nil")
	}
	o := options.withDefaults()
	selector, err := o.validate()
	if err != nil {
		return nil, err
	}
	series := metrics.New()
	client, err := client.New(config, func(verb, code string) { series.Requests.WithLabelValues(verb, code).Inc() })
	if err != nil {
		return nil, fmt.Errorf("tenantry: %w", err)
	}
	m := &Manager{
		options: &o, services: &lifecycle.Services{}, ledger: &leak.Ledger{},
		discovered: make(chan struct{}), assigned: make(chan struct{}), ready: make(chan struct{}),
	}
	m.feeds = &feed.Env{Client: client, Gate: resync.NewGate(o.MaxLoads), Budget: dispatch.NewBudget(), Metrics: series, Log: o.Logger}
	var writer *conditions.Writer // nil without Conditions
	tableConfig := shard.Config{
		Shards: o.Shards, Workers: o.Workers, Resync: o.Resync, DrainTimeout: o.DrainTimeout, Budget: m.feeds.Budget, Metrics: series, Log: o.Logger,
		Changed: func(namespace string) {
			if writer != nil {
				writer.Changed(namespace)
			}
		},
	}
	m.table = shard.NewTable(tableConfig)
	m.parts = lifecycle.NewParts(m.table)
	m.discovery = discovery.New(m.feeds, m.table, o.Selector, selector, o.Namespaces)
	m.sources = m.newSources(m.table, m.parts, m.assigned)
	m.receipts = receipts.New(receipts.Config{
		Owner: options.receiptOwner(), Namespace: o.receiptNamespace,
		Feeds: m.feeds, Table: m.table, Parts: m.parts, Services: m.services, Discovery: m.discovery,
	})
	silent := &atomic.Bool{}
	m.pieces = extend.New(extend.Contents{
		Sources: m.sources, Discovery: m.discovery, Receipts: m.receipts, Silent: silent, Named: options.Name != "",
		Mirror: func() (*informers.Env, error) { return m.addMirror(tableConfig) },
	})
	if c := o.Coordination; c != nil {
		m.coordinator = lease.New(lease.Config{
			Name: o.Name, Namespace: c.Namespace, Identity: c.Identity, Shards: o.Shards, Duration: c.LeaseDuration,
			Feeds: m.feeds, Table: m.table, Ledger: m.ledger, Take: m.parts.Take, DrainTime: o.drainTime(), Assigned: func() { close(m.assigned) },
		})
	}
	if o.Conditions {
		writer = conditions.NewWriter(conditions.Config{
			Name: o.Name, Shards: o.Shards, Client: client, Table: m.table, Discovery: m.discovery, Log: o.Logger, Silent: silent,
		})
		m.parts.OnTake(writer.Taken)
		m.services.Go(writer.Run)
	}
	m.ledger.Open(m.table.Entries)
	m.ledger.Open(m.watchEntries)
	for _, component := range o.Requires {
		if err := m.parts.Add(conditions.Require(m.discovery, component)); err != nil {
			return nil, err
		}
	}
	if o.Registerer != nil {
		if err := o.Registerer.Register(series.Collector(m.gauges)); err != nil {
			return nil, fmt.Errorf("tenantry: cannot register metrics (managers that share a registry need prometheus.WrapRegistererWith): %w", err)
		}
	}
	return m, nil
}

func (m *Manager) newSources(table *shard.Table, parts *lifecycle.Parts, assigned <-chan struct{}) *informers.Env {
	return &informers.Env{
		Scheme: m.options.Scheme, Shards: m.options.Shards, Workers: m.options.Workers, Feeds: m.feeds, Table: table, Parts: parts,
		Services: m.services, Ledger: m.ledger, Discovered: m.discovered, Assigned: assigned,
	}
}

func (m *Manager) addMirror(config shard.Config) (*informers.Env, error) {
	m.mirror = mirror.New(config)
	m.discovery.AlsoTell(m.mirror.Table)
	m.ledger.Open(m.mirror.Table.Entries)
	return m.newSources(m.mirror.Table, m.mirror.Parts, m.discovered), m.parts.Add(m.mirror.Bridge())
}

// tables are the mirror's, if there is one, and the Manager's own.
func (m *Manager) tables() []*shard.Table {
	if m.mirror == nil {
		return []*shard.Table{m.table}
	}
	return []*shard.Table{m.mirror.Table, m.table}
}

// Options returns the options that New was given, with their defaults and the present Selector. A
// subscriber finds the component's name, logger, scheme and registry there. Do not change what they point to.
func (m *Manager) Options() Options {
	o := *m.options
	o.Selector = m.discovery.Selector()
	return o
}

// Go runs fn beside the tenants: from when those found at start are known, until all have
// stopped. Run waits for it to return. If that end has passed, fn is not run.
func (m *Manager) Go(fn func(context.Context)) {
	m.services.Go(func(ctx context.Context) {
		select {
		case <-m.discovered:
			fn(ctx)
		case <-ctx.Done():
		}
	})
}

// Ready closes when every tenant found at start is active, has failed, or waits
// for something outside the process. One bad tenant cannot hold it.
func (m *Manager) Ready() <-chan struct{} { return m.ready }

// AddNamespace adds a name to Options.Namespaces, also while running, and reports
// whether it is new there. It changes this process only.
func (m *Manager) AddNamespace(name string) (added bool, err error) {
	if why := validation.IsDNS1123Label(name); len(why) > 0 {
		return false, fmt.Errorf("tenantry: bad namespace name %q: %s", name, why[0])
	}
	return m.discovery.List(name), nil
}

// RemoveNamespace takes a name out of Options.Namespaces, and reports whether it
// was there. Unless it matches the Selector, the tenant leaves as Deselected.
func (m *Manager) RemoveNamespace(name string) (removed bool) { return m.discovery.Unlist(name) }

// SetSelector replaces Options.Selector, also while running. Tenants that match both selectors
// notice nothing, the others leave as Deselected, and those that match only the new one join.
// It changes this process only, so call it on every replica. The Manager must have had a Selector.
func (m *Manager) SetSelector(selector string) error {
	selector = strings.TrimSpace(selector)
	parsed, err := labels.Parse(selector)
	switch {
	case m.options.Selector == "":
		return errors.New("tenantry: SetSelector needs a Manager that was made with a Selector: with a static list alone, Namespace objects are not read")
	case selector == "":
		return errors.New("tenantry: SetSelector: the selector is empty, which would match every namespace")
	case err != nil:
		return fmt.Errorf("tenantry: SetSelector: bad selector %q: %w", selector, err)
	}
	m.discovery.SetSelector(selector, parsed)
	return nil
}

// RESTConfig returns a config for clients that share the Manager's connections,
// rate limit and request metrics. They work until Run returns.
func (m *Manager) RESTConfig() *rest.Config { return m.feeds.Client.RESTConfig() }
