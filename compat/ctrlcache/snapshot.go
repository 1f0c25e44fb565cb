package ctrlcache

import (
	"cmp"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/informers"
	"github.com/tenantry/tenantry/internal/lifecycle"
)

// A snapshot is what a piece showed when the cache was told to stop. controller-runtime stops
// its caches before its webhooks, which must not see the tenants leave one by one.
type snapshot struct {
	kind        *kind
	all         []captured
	byNamespace map[string][]captured // if follows, it has exactly the tenants that could be read
	follows     bool
	trouble     error
	gap         error // why all is not every tenant's objects
}

// captured leaves a packed object packed, so that a shutdown needs no more memory than the run did.
type captured = informers.Captured[client.Object]

func (p *piece) capture(namespace string) (all []captured, err error) {
	if p.view != nil {
		return p.view.Capture(namespace)
	}
	found, err := p.store.List(namespace)
	for _, object := range found {
		all = append(all, captured{Namespace: object.GetNamespace(), Name: object.GetName(), Object: func() (client.Object, bool, error) { return object, true, nil }})
	}
	return all, err
}

// freeze turns reads to snapshots. It comes before any tenant is stopped.
func (c *tenantCache) freeze() {
	tenants := slices.Sorted(slices.Values(c.env.Table.Members()))
	for _, k := range c.kinds.all() {
		for _, p := range k.pieces {
			if lifecycle.Closed(p.synced) && (!p.follows || lifecycle.Closed(c.roster.settled)) {
				p.last.Store(c.snapshotOf(k, p, tenants))
			}
		}
	}
	c.frozen.Store(true)
}

func (c *tenantCache) snapshotOf(k *kind, p *piece, tenants []string) *snapshot {
	s := &snapshot{kind: k, byNamespace: map[string][]captured{}, follows: p.follows, trouble: p.store.Trouble("")}
	if !p.follows {
		var err error
		if s.all, err = p.capture(""); err != nil {
			return nil
		}
		for _, object := range s.all {
			s.byNamespace[object.Namespace] = append(s.byNamespace[object.Namespace], object)
		}
		return s
	}
	for _, tenant := range tenants {
		if cause := (read{cache: c, kind: k}).gapIn(p, tenant); cause != nil {
			s.gap = k.incomplete(tenant, cause)
		}
		if found, err := p.capture(tenant); err == nil && c.roster.shows(tenant) {
			s.all, s.byNamespace[tenant] = append(s.all, found...), found
		}
	}
	return s
}

func (s *snapshot) in(namespace string) ([]captured, error) {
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
	at, exists := slices.BinarySearchFunc(found, name, func(c captured, name string) int { return cmp.Compare(c.Name, name) })
	if !exists {
		return nil, errAbsent
	}
	object, _, err := found[at].Object() // no view of a piece is narrowed
	return object, err
}

func (s *snapshot) List(namespace string) (objects []client.Object, err error) {
	found := s.all
	if namespace != "" {
		found, err = s.in(namespace)
	}
	objects = make([]client.Object, len(found))
	for i := 0; i < len(found) && err == nil; i++ {
		objects[i], _, err = found[i].Object()
	}
	if err != nil {
		return nil, err
	}
	return objects, nil
}

func (s *snapshot) ByIndex(namespace, index, value string) ([]client.Object, error) {
	found, err := s.List(namespace)
	return s.kind.having(found, index, value), err
}
