package discovery

import (
	"maps"
	"slices"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
)

// refusalsAtStart allows about three seconds for rights that were granted
// together with the process to take effect.
const refusalsAtStart = 6

// sink receives the Namespace feed.
type sink struct{ d *Discovery }

func (s sink) Event(deleted bool, o *wire.Object) {
	if deleted {
		s.d.gone(string(o.Name))
	} else if r, ok := s.d.read(o); ok {
		s.d.exists(r)
	}
}

func (s sink) Health(h part.Health) {
	d := s.d
	select {
	case <-d.synced:
	default:
		if h.Ready {
			close(d.synced)
		}
	}
	switch {
	case !h.Ready && h.Refusals >= refusalsAtStart:
		select {
		case d.refused <- h.Err:
		default:
		}
	case h.Err != nil:
		d.log.Error(h.Err, "Cannot follow namespaces", "failures", h.Failures)
	case h.Waiting != "":
		d.log.Info("Waiting for " + h.Waiting)
	}
}

// load is one list of all namespaces. Nothing changes until it is complete.
type load struct {
	d       *Discovery
	missing map[string]bool // namespaces of interest that it has not shown yet
	records []Record
}

func (s sink) Load() feed.Load {
	d := s.d
	d.mu.RLock()
	missing := maps.Clone(d.listed)
	for name := range d.records {
		missing[name] = true
	}
	for name := range d.deleted {
		missing[name] = true
	}
	d.mu.RUnlock()
	for _, name := range d.table.Members() {
		missing[name] = true
	}
	if d.others != nil {
		for _, name := range d.others.Names() {
			missing[name] = true
		}
	}
	return &load{d: d, missing: missing}
}

func (l *load) Add(o *wire.Object) {
	known := l.missing[string(o.Name)]
	delete(l.missing, string(o.Name))
	if r, ok := l.d.read(o); ok && (known || l.d.Matches(r.namespace.Name, r.namespace.Labels) || len(r.Conditions) > 0) {
		l.records = append(l.records, r)
	}
}

func (l *load) Commit(string) {
	for _, name := range slices.Sorted(maps.Keys(l.missing)) {
		l.d.gone(name)
	}
	for _, r := range l.records {
		l.d.exists(r)
	}
}
