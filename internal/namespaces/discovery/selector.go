package discovery

import (
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantry/tenantry/internal/part"
)

// Matches reports whether the selector makes a namespace a tenant.
func (d *Discovery) Matches(name string, set map[string]string) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.matches(name, set)
}

// Selector returns the selector's text. By then, the tenants that it does not match have been dropped.
func (d *Discovery) Selector() string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.selector
}

// SetSelector replaces the selector of a discovery that has one.
func (d *Discovery) SetSelector(text string, selector labels.Selector) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if text == d.selector {
		return
	}
	d.selector, d.matches = text, Matcher(selector)
	for name, r := range d.records {
		if r.matches && !d.matches(name, r.namespace.Labels) {
			r.matches = false
			if !d.listed[name] {
				d.table.Drop(name, part.Deselected)
			}
		}
	}
	d.feed.Reload() // nothing is kept of other namespaces, so it takes a load to find those that match now
}
