package lease

import (
	"maps"
	"sync"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/leaseform"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
)

// observedLease is a Lease, and when this process first saw that version of it.
// Expiry is judged from then, so no two clocks are ever compared.
type observedLease struct {
	*coordinationv1.Lease
	at time.Time
}

func (s observedLease) is(role string) bool { return s.Labels[leaseform.RoleLabel] == role }

// held reports whether the holder may still be working.
func (s observedLease) held(now time.Time) bool {
	return leaseform.Holder(s.Lease) != "" && now.Sub(s.at) <= leaseform.Duration(s.Lease)
}

// observer follows the component's Leases with one watch, so nobody polls.
type observer struct {
	log     logr.Logger
	changed func() // told of everything but renewals
	refused func(error)

	mu      sync.Mutex // guards leases and current
	leases  map[string]observedLease
	current bool // the watch is open, as far as is known
}

func (o *observer) snapshot() (leases map[string]observedLease, current bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.leases), o.current
}

func (o *observer) read(raw *wire.Object) (observedLease, bool) {
	s := observedLease{&coordinationv1.Lease{}, time.Now()}
	raw.Trim()
	if err := wire.Unmarshal(raw.Format, raw.Raw, s.Lease); err != nil {
		o.log.Error(err, "Cannot decode a Lease")
		return s, false
	}
	return s, true
}

func (o *observer) Event(deleted bool, raw *wire.Object) {
	s, ok := o.read(raw)
	if !ok {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	old, known := o.leases[s.Name]
	o.leases[s.Name] = s
	if deleted {
		delete(o.leases, s.Name)
	}
	if deleted || !known || !old.held(s.at) || leaseform.Holder(old.Lease) != leaseform.Holder(s.Lease) {
		o.changed()
	}
}

func (o *observer) Health(h part.Health) {
	switch {
	case !h.Ready && h.Refusals >= refusalsAtStart:
		o.refused(h.Err)
	case h.Err != nil:
		o.log.Error(h.Err, "Cannot follow the Leases", "failures", h.Failures)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.current = h.Ready && h.Err == nil && h.Waiting == ""
	o.changed()
}

func (o *observer) Load() feed.Load { return &load{o, map[string]observedLease{}} }

type load struct {
	o      *observer
	leases map[string]observedLease
}

func (l *load) Add(raw *wire.Object) {
	if s, ok := l.o.read(raw); ok {
		l.leases[s.Name] = s
	}
}

func (l *load) Commit(string) {
	l.o.mu.Lock()
	defer l.o.mu.Unlock()
	for name, old := range l.o.leases {
		if s, ok := l.leases[name]; ok && s.ResourceVersion == old.ResourceVersion {
			l.leases[name] = old
		}
	}
	l.o.leases = l.leases
}
