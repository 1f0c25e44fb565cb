package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
)

var errUnconfirmed = errors.New("this replica may no longer own the tenant")

// each writes to every candidate, within the process's bound. It returns errChanged if
// an optimistic lock was lost and nothing else went wrong.
func (p *pass) each(ctx context.Context, candidates []candidate, write func(context.Context, candidate) error) error {
	var changed, stop atomic.Bool
	// A failure starts no more writes but cancels none, so that each one's result is known.
	var group errgroup.Group
	for _, c := range candidates {
		// A tenant queues for one slot at a time, so a large one cannot starve the others.
		if err := p.writes.Acquire(ctx, 1); err != nil {
			return errors.Join(group.Wait(), err)
		}
		if stop.Load() {
			p.writes.Release(1)
			break
		}
		group.Go(func() error {
			defer p.writes.Release(1)
			switch err := write(ctx, c); {
			case apierrors.IsConflict(err):
				changed.Store(true)
			case err != nil:
				stop.Store(true)
				p.count(failed, 1)
				return err
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil || !changed.Load() {
		return err
	}
	return errChanged
}

func (p *pass) client(c candidate) metadata.ResourceInterface {
	return p.objects.Resource(c.resource).Namespace(p.tenant.Name)
}

func (p *pass) restamp(ctx context.Context, c candidate) error {
	if p.options.DryRun {
		p.count(wouldAdopt, 1)
		p.log.Info("Would adopt", "tenant", p.tenant.Name, "object", c.String(), "stamp", c.stamp)
		return nil
	}
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {
		ResourceVersion: c.version, Annotations: map[string]string{p.options.StampKey: p.stamp},
	}})
	if err == nil {
		_, err = p.client(c).Patch(ctx, c.name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: p.manager.Options().Name + "-adopt"})
	}
	if err == nil {
		p.count(adopted, 1)
	} else if !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot adopt %s: %w", c, err)
	}
	return nil
}

func (p *pass) discard(ctx context.Context, c candidate) error {
	if p.options.DryRun {
		p.count(wouldDiscard, 1)
		p.log.Info("Would discard", "tenant", p.tenant.Name, "object", c.String(), "stamp", c.stamp)
		return nil
	}
	// The preconditions cannot stop a process that was paused and whose successor has
	// not reached this object yet.
	if err := p.confirm(ctx); err != nil {
		return err
	}
	err := p.client(c).Delete(ctx, c.name, metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: &c.uid, ResourceVersion: &c.version},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if err == nil {
		p.count(discarded, 1)
		p.log.Info("Discarded", "tenant", p.tenant.Name, "object", c.String(), "stamp", c.stamp)
	} else if !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot discard %s: %w", c, err)
	}
	return nil
}

// confirm asks the server whether the shard's Lease is still this epoch's, if there is one.
func (p *pass) confirm(ctx context.Context) error {
	if err := p.manager.Confirm(ctx, p.tenant); err != nil {
		return fmt.Errorf("%w: %w", errUnconfirmed, err)
	}
	return nil
}
