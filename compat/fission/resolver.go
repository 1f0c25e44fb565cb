package fission

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/provisioning/preset"
)

var defaultResolver atomic.Pointer[NamespaceResolver]

// DefaultNSResolver returns the resolver of the NamespaceManager that was made last.
// It panics if there is none, since an empty answer would read as "no tenants".
func DefaultNSResolver() *NamespaceResolver {
	r := defaultResolver.Load()
	if r == nil {
		panic("fission: DefaultNSResolver has no manager; call NewNamespaceManager first")
	}
	return r
}

// NamespaceResolver answers which namespaces are served. It keeps no list of tenants,
// so it cannot disagree with the subscribers. It is safe for concurrent use.
type NamespaceResolver struct {
	manager   *tenantry.Manager
	redirects preset.Namespaces

	mu sync.Mutex // guards unlisted, and orders AddNamespace and RemoveNamespace
	// unlisted tells tenants that RemoveNamespace sent away from those that lost their label.
	unlisted map[string]bool
}

func newResolver(manager *tenantry.Manager, redirects preset.Namespaces) *NamespaceResolver {
	return &NamespaceResolver{manager: manager, redirects: redirects, unlisted: map[string]bool{}}
}

// Snapshot returns the active tenants in order of name: those for which every AddFunc
// has succeeded and no RemoveFunc has begun.
func (r *NamespaceResolver) Snapshot() []string {
	names := r.manager.Tenants()
	slices.Sort(names)
	return names
}

// AddNamespace makes a namespace a tenant, for the subscribers too. It reports false
// and changes nothing if it is one already, so a call from an AddFunc does not make a
// tenant outlast its label. A bad name is logged; Upsert returns it as an error.
func (r *NamespaceResolver) AddNamespace(namespace string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.manager.Standing(namespace); s.Selected || s.Member && !r.unlisted[namespace] {
		return false
	}
	delete(r.unlisted, namespace)
	added, err := r.manager.AddNamespace(namespace)
	if err != nil {
		r.manager.Options().Logger.Error(err, "Cannot add a namespace")
	}
	return added
}

// RemoveNamespace takes a namespace off the static list, and reports whether it was
// there. It does not wait. A namespace that has the label stays a tenant.
func (r *NamespaceResolver) RemoveNamespace(namespace string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.unlisted, func(name string, _ bool) bool {
		s := r.manager.Standing(name)
		return s.Selected || !s.Member
	})
	removed := r.manager.RemoveNamespace(namespace)
	if removed && !r.manager.Standing(namespace).Selected {
		r.unlisted[namespace] = true
	}
	return removed
}

// GetFunctionNS returns where the workloads of a tenant's functions run.
func (r *NamespaceResolver) GetFunctionNS(namespace string) string {
	return redirect(namespace, r.redirects.Function)
}

// GetBuilderNS returns where a tenant's builders run.
func (r *NamespaceResolver) GetBuilderNS(namespace string) string {
	return redirect(namespace, r.redirects.Builder)
}

func redirect(namespace, target string) string {
	if namespace != metav1.NamespaceDefault {
		return namespace
	}
	return cmp.Or(target, namespace)
}
