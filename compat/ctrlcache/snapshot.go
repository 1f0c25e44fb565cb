package ctrlcache

import (
	"cmp"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/lifecycle"
)

// A snapshot is what a piece showed when the cache was told to stop. controller-runtime stops
// its caches before its webhooks, which must not see the tenants leave one by one.
type snapshot struct {
	kind        *kind
	all         []client.Object
	byNamespace map[string][]client.Object // if follows, it has exactly the tenants that could be read
	follows     bool
	trouble     error
}

// freeze turns reads to snapshots. It comes before any tenant is stopped.
func (c *tenantCache) freeze() {
	tenants := slices.Sorted(slices.Values(c.env.Table.Members()))
	for _, k := range c.kinds.all() {
		for _, p := range k.pieces {
			if lifecycle.Closed(p.synced) && (!p.follows || lifecycle.Closed(c.gate.settled)) {
				p.last.Store(c.snapshotOf(k, p, tenants))
			}
		}
	}
	c.frozen.Store(true)
}

func (c *tenantCache) snapshotOf(k *kind, p *piece, tenants []string) *snapshot {
	s := &snapshot{kind: k, byNamespace: map[string][]client.Object{}, follows: p.follows, trouble: p.store.Trouble("")}
	if !p.follows {
		var err error
		if s.all, err = p.store.List(""); err != nil {
			return nil
		}
		for _, object := range s.all {
			s.byNamespace[object.GetNamespace()] = append(s.byNamespace[object.GetNamespace()], object)
		}
		return s
	}
	for _, tenant := range tenants {
		if found, err := p.store.List(tenant); err == nil && c.gate.shows(tenant) {
			s.all, s.byNamespace[tenant] = append(s.all, found...), found
		}
	}
	return s
}

func (s *snapshot) in(namespace string) ([]client.Object, error) {
	found, known := s.byNamespace[namespace]
	if s.follows && !known {
		return nil, tenantry.ErrNotTenant
	}
	return found, nil
}

func (s *snapshot) Trouble(string) error { return s.trouble }

func (s *snapshot) Get(namespace, name string) (client.Object, error) {
	found, err := s.in(namespace)
	if err != nil {
		return nil, err
	}
	return pick(found, name)
}

func (s *snapshot) List(namespace string) ([]client.Object, error) {
	if namespace == "" {
		return slices.Clone(s.all), nil
	}
	found, err := s.in(namespace)
	return slices.Clone(found), err
}

func (s *snapshot) ByIndex(namespace, index, value string) ([]client.Object, error) {
	found, err := s.List(namespace)
	return s.kind.having(found, index, value), err
}

// pick finds a name among one namespace's sorted objects.
func pick(sorted []client.Object, name string) (client.Object, error) {
	at, found := slices.BinarySearchFunc(sorted, name, func(object client.Object, name string) int { return cmp.Compare(object.GetName(), name) })
	if !found {
		return nil, errAbsent
	}
	return sorted[at], nil
}
