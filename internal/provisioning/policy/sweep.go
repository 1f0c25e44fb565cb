package policy

import (
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// CountsFirst reports whether a config that is about to come into force needs a census before it provisions.
func (g Guard) CountsFirst(r *Record) bool {
	return r.Missing || !g.Config.Keep && (r.Config.Tenants != g.Config.Tenants || r.Keeping)
}

// CountsAgain reports whether a sweep needs a census. found are those of its strays that are new, and left unseen.
func (r *Record) CountsAgain(found []string, strays int) bool {
	return !r.Config.Keep && (r.Keeping && strays == 0 ||
		slices.ContainsFunc(found, func(ns string) bool { return r.Unsure || !r.Judged(ns) && r.Approved[ns] == 0 }))
}

// A Kind is the state of a kind that a process follows.
type Kind struct {
	GVK      schema.GroupVersionKind
	Patch    bool
	Retired  bool  // it is in the record, and no longer in the config
	Resolved bool  // the server knows this version
	Unserved bool  // it does not know the kind, which thus has no objects
	Emptied  bool  // it is retired, and no shard has objects of it
	Loaded   bool  // its objects are known
	Err      error // why they are not kept up
}

// Sweepable reports whether a sweep would see all that it must.
func Sweepable(kinds []Kind) bool {
	return !slices.ContainsFunc(kinds, func(k Kind) bool { return k.Err == nil && !k.Loaded || k.Err != nil && !k.Retired && !k.Unserved })
}

// Blocks reports whether a problem with an object of this kind, or with all of it, keeps a tenant
// from leaving. A kind that is gone has no objects, and a right may have been retired with its kind.
func (k Kind) Blocks(problem plan.Problem) bool {
	if problem.Name == "" {
		return !k.Unserved && !k.Retired
	}
	return !k.Retired || !apierrors.IsForbidden(problem.Err)
}

// List brings the record's kinds up to date, and returns the retired ones that leave it. While the config is contested, none does.
func (r *Record) List(kinds []Kind, contested bool) (finished []Kind) {
	recorded, lines := map[bool][]schema.GroupVersionKind{false: r.Kinds, true: r.Patched}, map[bool][]schema.GroupVersionKind{}
	if contested {
		lines = maps.Clone(recorded)
	}
	for _, k := range kinds {
		listed := slices.DeleteFunc(slices.Clone(recorded[k.Patch]), func(gvk schema.GroupVersionKind) bool { return gvk.GroupKind() != k.GVK.GroupKind() })
		switch {
		case contested && (k.Retired || len(listed) > 0):
		case k.Retired && (k.Emptied || k.Err != nil && len(listed) == 0): // the latter was struck out by hand
			finished = append(finished, k)
		case !k.Retired && !k.Patch && manifest.HoldsData(k.GVK.GroupKind()):
		case len(listed) > 0 && (k.Retired || !k.Resolved): // the config's version may be mistyped
			lines[k.Patch] = append(lines[k.Patch], listed...)
		default:
			lines[k.Patch] = append(lines[k.Patch], k.GVK)
		}
	}
	r.Kinds, r.Patched = lines[false], lines[true]
	return finished
}
