package merge

import (
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
)

// deletions follows all Namespaces, so that what was kept of one goes when it is really deleted.
type deletions struct{ hub *Hub }

func (d deletions) Health(part.Health) {} // discovery reports the same

func (d deletions) Event(deleted bool, o *wire.Object) {
	if deleted {
		d.drop(func(name string) bool { return name == string(o.Name) })
	}
}

func (d deletions) Load() feed.Load {
	missing := map[string]bool{}
	d.drop(func(name string) bool { missing[name] = true; return false })
	return feed.LoadOf(func(o *wire.Object) { delete(missing, string(o.Name)) }, func(string) { d.drop(func(name string) bool { return missing[name] }) })
}

func (d deletions) drop(gone func(namespace string) bool) {
	d.hub.mu.Lock()
	defer d.hub.mu.Unlock()
	for _, name := range d.hub.shelf.namespaces() {
		if !gone(name) {
			continue
		}
		if err := d.hub.shelf.clear(name); err != nil {
			d.hub.feeds.Log.Error(err, "Cannot drop what was kept", "namespace", name)
		}
	}
	for _, s := range d.hub.sources {
		s.update(func() {
			for name, t := range s.shares {
				if t.kept && gone(name) {
					s.empty(t)
				}
			}
		})
	}
}
