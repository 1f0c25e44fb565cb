package provision

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/feed"
	"github.com/tenantry/tenantry/internal/manifest"
	"github.com/tenantry/tenantry/internal/wire"
)

const (
	// smallSweep is the most namespaces that are swept without asking what share they are.
	smallSweep = 5
	// sweepPause lets a burst of events share one pass.
	sweepPause   = 100 * time.Millisecond
	sweepWorkers = 8
)

// The sweeper deletes the objects of strays: namespaces that have objects of ours and are
// not tenants. They left while nobody owned their shard, or an apply landed after the leave.
type sweeper struct {
	p     *provisioner
	woken chan struct{}
	held  map[string]bool // used by run alone
}

func (s *sweeper) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

func (s *sweeper) run(ctx context.Context) {
	timer := time.NewTimer(rememberLeaves)
	defer timer.Stop()
	for unfinished := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.woken:
		case <-timer.C:
		}
		if !dispatch.Sleep(ctx, sweepPause) {
			return
		}
		done, err := s.pass(ctx)
		if done {
			unfinished = 0
			timer.Reset(rememberLeaves)
			continue
		}
		unfinished++
		timer.Reset(dispatch.Backoff(unfinished))
		if err != nil && ctx.Err() == nil {
			s.p.log.Error(err, "cannot finish sweeping the namespaces that left; retrying")
			// Events must not turn a lasting fault into a flood of requests.
			dispatch.Sleep(ctx, dispatch.Backoff(unfinished))
		}
	}
}

// pass sweeps every stray that it may, and reports whether it need not be repeated.
func (s *sweeper) pass(ctx context.Context) (done bool, err error) {
	p := s.p
	p.mu.Lock()
	maps.DeleteFunc(p.left, func(_ string, at time.Time) bool { return time.Since(at) > rememberLeaves })
	left := maps.Clone(p.left)
	p.mu.Unlock()
	if p.options.KeepOnLeave {
		return true, nil
	}
	if p.record.await(ctx) != nil {
		return false, nil
	}
	generation := p.generation.Load()
	kinds, complete := p.completeKinds(generation)
	if !complete {
		return true, nil // the load that completes them wakes us
	}

	strays := map[string]bool{}
	for _, k := range kinds {
		for _, name := range k.tenants() {
			if p.host.Owns(name) && !p.host.Selected(name) {
				strays[name] = true
			}
		}
	}
	maps.DeleteFunc(s.held, func(name string, _ bool) bool { return !strays[name] })
	var cleared, doubtful []string
	done = true
	for name := range strays {
		switch _, seenToLeave := left[name]; {
		case p.host.Member(name):
			done = false // still leaving
		case seenToLeave || p.options.ForceSweep:
			cleared = append(cleared, name)
		case !s.held[name]:
			doubtful = append(doubtful, name)
		}
	}
	if len(doubtful) > 0 {
		hold, err := s.judge(ctx, kinds, doubtful)
		if err != nil {
			return false, err
		}
		if !hold {
			cleared = append(cleared, doubtful...)
		}
	}

	var group errgroup.Group
	var postponed atomic.Bool
	group.SetLimit(sweepWorkers)
	for _, name := range cleared {
		group.Go(func() error {
			swept, err := s.sweep(name, generation)
			if !swept {
				postponed.Store(true)
			}
			return err
		})
	}
	err = group.Wait()
	return done && !postponed.Load(), err
}

// completeKinds returns the kinds that can be swept, unless one that should be is not loaded.
func (p *provisioner) completeKinds(generation uint64) (kinds []*kind, complete bool) {
	for _, k := range p.allKinds() {
		switch loaded, err := k.state(generation); {
		case loaded && err == nil:
			kinds = append(kinds, k)
		case err == nil, !k.retired() && !notServed(err):
			return nil, false
		}
	}
	return kinds, true
}

// judge holds a sweep that looks like a typing mistake. It counts over the whole cluster,
// or each replica would find its own share small enough.
func (s *sweeper) judge(ctx context.Context, kinds []*kind, strays []string) (hold bool, err error) {
	cause := fmt.Errorf("the config lists no objects at all, and %d namespaces that are not tenants still have some", len(strays))
	if !s.p.holdsEverything() {
		provisioned := map[string]bool{}
		for _, k := range kinds {
			if err := k.census(ctx, provisioned); err != nil {
				return false, err
			}
		}
		gone := 0
		for name := range provisioned {
			if !s.p.host.Selected(name) {
				gone++
			}
		}
		if gone <= smallSweep || 2*gone <= len(provisioned) {
			return false, nil
		}
		cause = fmt.Errorf("%d of the %d provisioned namespaces are no longer tenants", gone, len(provisioned))
	}
	for _, name := range strays {
		s.held[name] = true
	}
	slices.Sort(strays)
	s.p.log.Error(cause, "holding a sweep that looks like a typing mistake; fix the config, or restart with --force-sweep to delete the objects",
		"examples", strays[:min(len(strays), smallSweep)])
	return true, nil
}

// sweep clears one namespace, if it is still ours to clear and the server confirms that it has left.
func (s *sweeper) sweep(name string, generation uint64) (swept bool, err error) {
	p := s.p
	ctx, release, owned := p.host.Hold(name)
	if !owned {
		return false, nil
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	done, free := p.claim(name)
	if !free {
		return false, nil
	}
	deleting := false
	defer func() { done(deleting) }()

	if p.host.WatchesNamespaces {
		namespace, err := p.core.Namespaces().Get(ctx, name, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return false, fmt.Errorf("%s: cannot read the Namespace: %w", name, err)
		}
		if err == nil && p.host.Matches(name, namespace.Labels) {
			return false, nil
		}
	}
	deleting = true
	if err := p.clear(ctx, name, generation, nil, false); err != nil {
		return false, fmt.Errorf("%s: %w", name, err)
	}
	p.log.Info("swept a namespace that is no longer a tenant", "namespace", name)
	return true, nil
}

// census adds the namespaces, of any shard, that have an object of ours which could be deleted.
func (k *kind) census(ctx context.Context, tenants map[string]bool) error {
	if manifest.HoldsData(k.gvk.GroupKind()) {
		return nil
	}
	count := &headCount{owner: k.p.host.Name, tenants: tenants}
	if err := k.p.host.Feeds.List(ctx, k.query(k.located(), feed.Metadata), &feed.Retry{}, func() feed.Load { return count }); err != nil {
		return err
	}
	return count.err
}

type headCount struct {
	owner   string
	tenants map[string]bool
	err     error
}

func (c *headCount) Add(o *wire.Object) {
	var obj metav1.PartialObjectMetadata
	if err := wire.Unmarshal(o.Format, o.Raw, &obj); err != nil {
		c.err = fmt.Errorf("cannot decode %s/%s: %w", o.Namespace, o.Name, err)
	} else if tenant := tenantOf(&obj); tenant != "" && obj.DeletionTimestamp == nil && appliedFields(&obj, c.owner) != nil {
		c.tenants[tenant] = true
	}
}

func (*headCount) Commit(string) {}
