package inventory

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// A view holds our objects of one kind. The watch fills it, and the answers to our own
// requests run ahead of the watch, so that a plan never repeats a step while the watch lags.
type view struct {
	lock sync.Mutex // guards all below
	store
	version string   // that the watch has reached
	missed  []func() // what the LIST that is under way may not show; nil without one
}

type store struct {
	byTenant map[string]map[string]*plan.Live
	holders  map[string]string  // the tenant of each cluster-scoped object
	gone     map[types.UID]bool // removed by us, and not yet by the watch
}

func newStore() store {
	return store{byTenant: map[string]map[string]*plan.Live{}, holders: map[string]string{}, gone: map[types.UID]bool{}}
}

// find takes an empty namespace for a cluster-scoped object.
func (s store) find(namespace, name string) *plan.Live {
	if namespace == "" {
		namespace = s.holders[name]
	}
	return s.byTenant[namespace][name]
}

func (s store) sameName(live *plan.Live) *plan.Live {
	if live.Namespaced {
		return s.find(live.Tenant, live.Name)
	}
	return s.find("", live.Name)
}

func (s store) put(live *plan.Live) {
	if old := s.sameName(live); old != nil && old.Tenant != live.Tenant {
		s.remove(old)
	}
	if !live.Namespaced {
		s.holders[live.Name] = live.Tenant
	}
	if s.byTenant[live.Tenant] == nil {
		s.byTenant[live.Tenant] = map[string]*plan.Live{}
	}
	s.byTenant[live.Tenant][live.Name] = live
}

func (s store) remove(live *plan.Live) {
	delete(s.holders, live.Name)
	delete(s.byTenant[live.Tenant], live.Name)
	if len(s.byTenant[live.Tenant]) == 0 {
		delete(s.byTenant, live.Tenant)
	}
}

// newer is false for versions that have no order, so that the watch alone decides.
func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// has reports whether the view holds this very version.
func (v *view) has(o *wire.Object) bool {
	v.lock.Lock()
	defer v.lock.Unlock()
	old := v.find(string(o.Namespace), string(o.Name))
	return old != nil && old.ResourceVersion == string(o.ResourceVersion)
}

// apply takes in an event of the watch, and returns the namespaces to which it is news.
// live is nil if the object is deleted, none of our business, or one that the view has.
func (v *view) apply(deleted bool, o *wire.Object, live *plan.Live) (namespaces []string) {
	v.lock.Lock()
	defer v.lock.Unlock()
	v.version = string(o.ResourceVersion)
	if deleted {
		delete(v.gone, types.UID(o.UID))
	}
	old := v.find(string(o.Namespace), string(o.Name))
	if v.gone[types.UID(o.UID)] || old != nil && (newer(old.ResourceVersion, v.version) || !deleted && old.ResourceVersion == v.version) {
		return nil
	}
	if old != nil {
		v.remove(old)
		namespaces = append(namespaces, old.Tenant)
	}
	if live != nil {
		v.put(live)
		namespaces = append(namespaces, live.Tenant)
	}
	return slices.Compact(namespaces)
}

// begin is called just before a LIST is sent. That shows every earlier answer, unless a restore of etcd has undone it.
func (v *view) begin() {
	v.lock.Lock()
	defer v.lock.Unlock()
	v.missed = []func(){}
}

func (v *view) replace(objects store, version string) {
	v.lock.Lock()
	defer v.lock.Unlock()
	v.store, v.version = objects, version
	for _, change := range v.missed {
		change()
	}
	v.missed = nil
}

// runAhead makes a change now, and again to the result of a LIST that is under way.
func (v *view) runAhead(change func()) {
	v.lock.Lock()
	defer v.lock.Unlock()
	if change(); v.missed != nil {
		v.missed = append(v.missed, change)
	}
}

// Learn takes in an object that the server has just returned, unless the watch knows better.
func (v *view) Learn(live *plan.Live) {
	if !live.Ours || !live.Labelled || live.Tenant == "" {
		v.Forget(live)
		return
	}
	v.runAhead(func() {
		old := v.sameName(live)
		same := old != nil && old.ResourceVersion == live.ResourceVersion
		if same || newer(live.ResourceVersion, v.version) && (old == nil || newer(live.ResourceVersion, old.ResourceVersion)) {
			delete(v.gone, live.UID)
			v.put(live)
		}
	})
}

// Settle notes that a version needs nothing, if the view still has it. It may be from before a restore of etcd.
func (v *view) Settle(live *plan.Live, want plan.Fingerprint) {
	v.lock.Lock()
	defer v.lock.Unlock()
	if old := v.sameName(live); old != nil && old.UID == live.UID && old.ResourceVersion == live.ResourceVersion {
		v.put(live.Settled(want))
	}
}

// Add puts in objects that no watch would show, if they are ours.
func (v *view) Add(objects []*plan.Live) {
	v.lock.Lock()
	defer v.lock.Unlock()
	for _, live := range objects {
		if live.Ours && live.Tenant != "" {
			v.put(live)
		}
	}
}

// Forget drops an object that the server no longer has with our label.
func (v *view) Forget(live *plan.Live) {
	v.runAhead(func() {
		old := v.sameName(live)
		if old == nil || old.UID != live.UID || newer(old.ResourceVersion, live.ResourceVersion) && !old.Deleting() {
			return
		}
		v.remove(old)
		v.gone[live.UID] = true
	})
}

// ForgetTenant is for one that another process serves from now on.
func (v *view) ForgetTenant(tenant string) {
	v.runAhead(func() {
		for _, live := range v.byTenant[tenant] {
			v.remove(live)
		}
	})
}

func (v *view) copyInto(have map[plan.Key]*plan.Live, tenant string) {
	v.lock.Lock()
	defer v.lock.Unlock()
	for _, live := range v.byTenant[tenant] {
		have[live.Key] = live
	}
}

// tally adds, for each namespace, its objects that count.
func (v *view) tally(counts map[string]int, counted func(*plan.Live) bool) {
	v.lock.Lock()
	defer v.lock.Unlock()
	for tenant, objects := range v.byTenant {
		for _, live := range objects {
			if counted(live) {
				counts[tenant]++
			}
		}
	}
}
