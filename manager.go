package tenantry

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/conditions"
	"github.com/tenantry/tenantry/internal/discovery"
	"github.com/tenantry/tenantry/internal/feed"
	"github.com/tenantry/tenantry/internal/host"
	"github.com/tenantry/tenantry/internal/kube"
	"github.com/tenantry/tenantry/internal/metrics"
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
	anchor
	host        *host.Host
	coordinator *lease.Coordinator // nil without Coordination
	discovery   *discovery.Discovery
	ready       chan struct{}
}

type anchor = host.Anchor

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
	h := &host.Host{
		Name: o.Name, NameIsExplicit: options.Name != "", WatchesNamespaces: selector != nil, Matches: discovery.Matcher(selector),
		Shards: o.Shards, Workers: o.Workers, DrainTimeout: o.DrainTimeout,
		Registerer: o.Registerer, Log: o.Logger, Scheme: o.Scheme, Metrics: metrics.New(), Ledger: &leak.Ledger{},
		Selection:  append([]string{o.Selector}, slices.Compact(slices.Sorted(slices.Values(o.Namespaces)))...),
		Discovered: make(chan struct{}), Assigned: make(chan struct{}),
		Sources: host.Sources{ByKey: map[string]host.Source{}},
	}
	h.Client, err = kube.New(config, func(verb, code string) { h.Metrics.Requests.WithLabelValues(verb, code).Inc() })
	if err != nil {
		return nil, fmt.Errorf("tenantry: %w", err)
	}
	budget := dispatch.NewBudget()
	h.Feeds = &feed.Env{Client: h.Client, Gate: resync.NewGate(o.MaxLoads), Budget: budget, Metrics: h.Metrics, Log: h.Log}
	m := &Manager{anchor: host.NewAnchor(h), host: h, ready: make(chan struct{})}
	m.discovery = discovery.New(h, o.Namespaces)
	if c := o.Coordination; c != nil {
		h.CoordinationNamespace, m.coordinator = c.Namespace, lease.New(h, c.Identity, c.LeaseDuration)
	}
	changed := func(string) {}
	if o.Conditions {
		changed = conditions.NewWriter(h, m.discovery).Changed
	}
	h.Table = shard.NewTable(shard.Config{
		Shards: o.Shards, Workers: o.Workers, Resync: o.Resync, DrainTimeout: o.DrainTimeout,
		Budget: budget, Metrics: h.Metrics, Log: h.Log, Changed: changed,
	})
	h.Ledger.Open(h.Table.Entries)
	h.Ledger.Open(m.watchEntries)
	for _, component := range o.Requires {
		if err := h.AddPart(conditions.Require(m.discovery, component)); err != nil {
			return nil, err
		}
	}
	if o.Registerer != nil {
		if err := o.Registerer.Register(h.Metrics.Collector(m.gauges)); err != nil {
			return nil, fmt.Errorf("tenantry: cannot register metrics (managers that share a registry need prometheus.WrapRegistererWith): %w", err)
		}
	}
	return m, nil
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

// RESTConfig returns a config for clients that share the Manager's connections,
// rate limit and request metrics. They work until Run returns.
func (m *Manager) RESTConfig() *rest.Config { return m.host.Client.RESTConfig() }
