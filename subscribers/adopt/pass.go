package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
)

// maxRounds is how often a pass reads again after objects changed under it. Pods
// change all the time, and that should not count as a failure of the tenant.
const maxRounds = 5

var errChanged = errors.New("objects kept changing between the read and the write")

// A candidate is an object with another instance's stamp, as it was listed.
type candidate struct {
	object
	resource schema.GroupVersionResource
	stamp    string
	// The preconditions are copies, since a callback can change its object.
	name, version string
	uid           types.UID
}

func (c candidate) String() string { return c.resource.GroupResource().String() + " " + c.name }

// progress is what one attempt at a tenant leaves to the next.
type progress struct {
	// verdicts are those of attempts that ran out of time, or slow callbacks would never
	// get through a large tenant. After any other failure the callbacks are asked again.
	verdicts map[revision]bool
}

type revision struct {
	uid     types.UID
	version string
}

// A pass is one attempt at one tenant.
type pass struct {
	*Adopter
	*progress
	tenant tenantry.Tenant
	stamp  string
	doomed map[types.UID]string // the stamp that each object had when a callback first refused it
}

func (a *Adopter) newPass(t tenantry.Tenant, earlier *progress) *pass {
	return &pass{Adopter: a, progress: earlier, tenant: t, stamp: a.StampFor(t), doomed: map[types.UID]string{}}
}

func (p *pass) run(ctx context.Context) (err error) {
	for range maxRounds {
		if err = p.round(ctx); !errors.Is(err, errChanged) {
			break
		}
	}
	if ctx.Err() == nil {
		p.verdicts = nil
	}
	return err
}

// round takes each step only if the one before succeeded for every object.
func (p *pass) round(ctx context.Context) error {
	older, later, err := p.survey(ctx)
	if err != nil {
		return err
	}
	if len(later) > 0 {
		p.count(newer, len(later))
		if err := p.confirm(ctx); err != nil {
			return fmt.Errorf("%s has the later stamp %q: %w", later[0], later[0].stamp, err)
		}
	}
	keep, discard, err := p.decide(ctx, older)
	if err != nil {
		return err
	}
	if err := p.each(ctx, keep, p.restamp); err != nil {
		return err
	}
	switch {
	case len(later) > 0:
		// No Lease explains the stamp, so failing would keep the tenant unserved for good.
		p.count(spared, len(discard))
		return tenantry.Degraded(tenantry.Permanent(fmt.Errorf(
			"%s has the stamp %q, later than this epoch %d, so nothing is discarded; if no other instance runs, as after a restore, set its annotation %s to \"restored\"",
			later[0], later[0].stamp, p.tenant.Epoch, p.options.StampKey)))
	case len(discard) > 0 && p.manager.Options().Coordination == nil && !p.options.Alone:
		p.count(spared, len(discard))
		p.log.Info("Discarding nothing, since another instance may be running; set Coordination or Alone", "tenant", p.tenant.Name, "objects", len(discard))
		return nil
	}
	err = p.each(ctx, discard, p.discard)
	if errors.Is(err, errUnconfirmed) {
		return err
	}
	return tenantry.Degraded(err)
}

// survey lists every kind afresh: a cache could hide a successor's stamp.
func (p *pass) survey(ctx context.Context) (older, later []candidate, err error) {
	for _, k := range p.options.Kinds {
		resource, namespaced, err := p.manager.Resolve(ctx, k.gvk)
		if err != nil {
			return nil, nil, err
		}
		if !namespaced {
			return nil, nil, tenantry.Permanent(fmt.Errorf("%s is cluster-scoped, so it belongs to no tenant; remove it from Options.Kinds", k.gvk.Kind))
		}
		objects, err := k.list(ctx, p.manager, p.tenant.Name, tenantry.WatchOptions{GVK: k.gvk, LabelSelector: p.options.Selector})
		if err != nil {
			return nil, nil, err
		}
		for _, o := range objects {
			stamp, stamped := p.stampOf(o)
			c := candidate{object: o, resource: resource, stamp: stamp, name: o.GetName(), version: o.GetResourceVersion(), uid: o.GetUID()}
			switch {
			case !stamped || stamp == p.stamp:
			case epochOf(stamp) > p.tenant.Epoch:
				later = append(later, c)
			case o.GetDeletionTimestamp() == nil:
				older = append(older, c)
			}
		}
	}
	return older, later, nil
}

func (p *pass) decide(ctx context.Context, older []candidate) (keep, discard []candidate, err error) {
	for _, c := range older {
		if ctx.Err() != nil {
			return nil, nil, context.Cause(ctx)
		}
		if stamp, ok := p.doomed[c.uid]; ok && stamp != c.stamp {
			p.count(spared, 1) // somebody claimed it between our read and our delete
			continue
		}
		switch wanted, err := p.ask(ctx, c); {
		case err != nil:
			p.count(failed, 1)
			return nil, nil, fmt.Errorf("cannot decide whether to keep %s: %w", c, err)
		case wanted:
			keep = append(keep, c)
		default:
			discard, p.doomed[c.uid] = append(discard, c), c.stamp
		}
	}
	return keep, discard, nil
}

func (p *pass) ask(ctx context.Context, c candidate) (keep bool, err error) {
	key := revision{c.uid, c.version}
	if keep, asked := p.verdicts[key]; asked {
		return keep, nil
	}
	// A callback that was cut short may have taken that for a reason to discard.
	keep, err = c.keep(ctx, p.tenant)
	if err != nil || ctx.Err() != nil {
		return false, cmp.Or(err, context.Cause(ctx))
	}
	if p.verdicts == nil {
		p.verdicts = map[revision]bool{}
	}
	p.verdicts[key] = keep
	return keep, nil
}
