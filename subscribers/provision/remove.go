package provision

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/manifest"
	"github.com/tenantry/tenantry/internal/part"
)

func (p *provisioner) stop(ctx context.Context, t part.Tenant, reason part.Reason) error {
	if reason == part.Moved || reason == part.Shutdown {
		p.release(t.Name, false)
		for _, k := range p.allKinds() {
			k.forgetTenant(t.Name)
		}
		return nil
	}
	m, err := p.join(ctx, t)
	if err == nil && !p.options.KeepOnLeave {
		// A deleted namespace has taken its contents along.
		err = p.clear(ctx, t.Name, m.generation, m.known, reason == part.Deleted)
	}
	// Only a deselected tenant is retried for ever. What a deleted one leaves falls to the sweep.
	if err == nil || reason == part.Deleted {
		p.release(t.Name, true)
	}
	return err
}

// clear deletes what we own of a namespace: what the views show, what is known, and what the
// config names. The sweep knows nothing, and passes nil.
func (p *provisioner) clear(ctx context.Context, tenant string, generation uint64, known map[ref]types.UID, clusterOnly bool) error {
	if err := p.record.await(ctx); err != nil {
		return err
	}
	var errs []error
	targets := map[ref]*summary{}
	for _, k := range p.allKinds() {
		if err := k.await(ctx, generation); err != nil {
			if !k.retired() && !notServed(err) {
				errs = append(errs, err)
			}
			continue
		}
		if clusterOnly && k.located().Namespaced {
			continue
		}
		for _, t := range k.templates {
			targets[ref{k, manifest.Expand(t.Name, tenant)}] = nil
		}
		for r := range known {
			if r.kind == k {
				targets[r] = nil
			}
		}
		for name, s := range k.of(tenant) {
			r := ref{k, name}
			// If we have since created a successor, the view's word on this one is of no use.
			if targets[r] = &s; s.deleting || known[r] != "" && known[r] != s.uid {
				targets[r] = nil
			}
		}
	}
	for _, r := range deletionOrder(maps.Keys(targets)) {
		err := r.discard(ctx, tenant, targets[r], known[r])
		// A right that was retired with its kind must not keep a tenant from leaving. The sweep goes on trying.
		if err != nil && (!r.kind.retired() || !apierrors.IsForbidden(err) || known == nil) {
			errs = append(errs, err)
		}
	}
	return joinErrors(errs)
}

// deletionOrder is the reverse of rank, so that no binding outlasts its role.
func deletionOrder(refs iter.Seq[ref]) []ref {
	return slices.SortedFunc(refs, func(a, b ref) int {
		return cmp.Or(cmp.Compare(rank(b.kind.gvk), rank(a.kind.gvk)), cmp.Compare(a.String(), b.String()))
	})
}
