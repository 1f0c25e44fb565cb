package receipts

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/part"
)

// Terms are the ways in which an adapter's subscriber can differ from a program's.
type Terms struct {
	// Elected, if set, closes when this process may act. Until then it leaves every Remove to another.
	Elected <-chan struct{}
	// Optional lets a tenant be active, though degraded, if the Leases are forbidden.
	Optional bool
}

// A subscriber puts the receipts around a part's calls.
type subscriber struct {
	Terms
	keeper *Keeper
	inner  part.Part
	part   *part.Part
}

// Subscribe adds a part whose Stop is called, by this process or a later one, for every tenant that it was started for.
func (k *Keeper) Subscribe(p part.Part, terms Terms) error {
	s := &subscriber{Terms: terms, keeper: k, inner: p, part: &p}
	p.Start, p.Resync, p.Stop, p.AlwaysStop = s.start, s.resync, s.stop, true
	k.start.Do(k.begin)
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := k.config.Parts.Add(s.part); err != nil {
		return err
	}
	k.subscribers[p.Name] = s
	k.wake()
	if terms.Elected != nil {
		k.config.Services.Go(func(ctx context.Context) {
			select {
			case <-terms.Elected:
				k.wake()
			case <-ctx.Done():
			}
		})
	}
	return nil
}

func (s *subscriber) acts() bool { return s.Elected == nil || lifecycle.Closed(s.Elected) }

func (s *subscriber) keyOf(t part.Tenant) key { return key{s.inner.Name, t.Name} }

func (s *subscriber) start(ctx context.Context, t part.Tenant) error {
	unstored := s.ensure(ctx, t)
	if unstored != nil && (!s.Optional || !apierrors.IsForbidden(unstored) && !apierrors.IsNotFound(unstored)) {
		return unstored
	}
	s.setAdded(t, true)
	if err := s.inner.Start(ctx, t); err != nil {
		if part.IsDegraded(err) && s.inner.Resync == nil {
			return plainError{err}
		}
		return err
	}
	return part.Degraded(unstored)
}

// plainError hides the mark of an error, which has no effect on a subscriber that has no Resync of its own.
type plainError struct{ error }

// ensure stores the receipt. An earlier namespace of this name gets its Remove first.
func (s *subscriber) ensure(ctx context.Context, t part.Tenant) error {
	k, r := s.keeper, s.keyOf(t)
	uid, err := k.store(ctx, r, t.UID)
	if err != nil || !another(uid, t.UID) || !s.acts() {
		return err
	}
	if err := s.inner.Stop(ctx, part.Tenant{Name: t.Name, UID: uid, Epoch: t.Epoch, Shard: t.Shard, Work: t.Work}, part.Deleted); err != nil {
		return err
	}
	if err := k.discard(ctx, r); err != nil {
		return err
	}
	_, err = k.store(ctx, r, t.UID)
	return err
}

func (s *subscriber) resync(ctx context.Context, t part.Tenant) error {
	if err := s.ensure(ctx, t); err != nil || s.inner.Resync == nil {
		return err
	}
	return s.inner.Resync(ctx, t)
}

func (s *subscriber) stop(ctx context.Context, t part.Tenant, why part.Reason) error {
	k, r := s.keeper, s.keyOf(t)
	final := why == part.Deselected || why == part.Deleted
	k.mu.Lock()
	_, stored := k.stored[r]
	due := k.added[r] || s.inner.AlwaysStop || stored && final
	k.mu.Unlock()
	if !s.acts() {
		s.setAdded(t, false)
		return nil
	}
	var err error
	if due {
		err = s.inner.Stop(ctx, t, why)
	}
	if err == nil || why != part.Deselected {
		s.setAdded(t, false)
	}
	switch {
	case err != nil || !final:
		return err
	case !stored:
		k.wake() // the receipts may not be loaded yet
		return nil
	}
	return k.discard(ctx, r)
}

func (s *subscriber) setAdded(t part.Tenant, added bool) {
	k := s.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	if delete(k.added, s.keyOf(t)); added {
		k.added[s.keyOf(t)] = true
	}
}
