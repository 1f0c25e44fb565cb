package ctrlcache

import (
	"context"
	"errors"
	"slices"
	"time"

	toolscache "k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry/internal/lifecycle"
)

// milestone is the part of an informer or a registration that says when it has synced.
type milestone struct {
	name string
	done <-chan struct{}
}

func (m milestone) Name() string                             { return m.name }
func (m milestone) Done() <-chan struct{}                    { return m.done }
func (m milestone) HasSynced() bool                          { return lifecycle.Closed(m.done) }
func (m milestone) HasSyncedChecker() toolscache.DoneChecker { return m }

// awaitAll reports whether all the channels closed before moot did, and before ctx ended.
func awaitAll(ctx context.Context, moot <-chan struct{}, all ...<-chan struct{}) bool {
	for _, done := range all {
		select {
		case <-done:
		case <-moot:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (c *tenantCache) milestoneOf(k *kind, all []<-chan struct{}) milestone {
	done := make(chan struct{})
	c.env.Services.Go(func(ctx context.Context) {
		if awaitAll(ctx, k.removed, all...) {
			close(done)
		}
	})
	return milestone{k.gvk.Kind, done}
}

// joint is the informer of a kind that has several pieces.
type joint struct {
	milestone
	each []*informer
}

type jointRegistration struct {
	milestone
	of   *joint
	each []toolscache.ResourceEventHandlerRegistration
}

func (c *tenantCache) join(k *kind, each []*informer) *joint {
	var synced []<-chan struct{}
	for _, i := range each {
		synced = append(synced, i.piece.synced)
	}
	return &joint{c.milestoneOf(k, synced), each}
}

// HasSynced does not lag behind a read that has waited for the pieces, as the milestone may.
func (j *joint) HasSynced() bool {
	return !slices.ContainsFunc(j.each, func(i *informer) bool { return !i.HasSynced() })
}

func (j *joint) IsStopped() bool {
	return !slices.ContainsFunc(j.each, func(i *informer) bool { return !i.IsStopped() })
}

func (j *joint) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return j.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (j *joint) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return j.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (j *joint) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	r := &jointRegistration{of: j}
	var synced []<-chan struct{}
	for _, i := range j.each {
		one, err := i.AddEventHandlerWithOptions(handler, options)
		if err != nil {
			return nil, errors.Join(err, j.RemoveEventHandler(r))
		}
		r.each, synced = append(r.each, one), append(synced, one.HasSyncedChecker().Done())
	}
	r.milestone = j.each[0].cache.milestoneOf(j.each[0].kind, synced)
	return r, nil
}

func (j *joint) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) (err error) {
	r, ok := handle.(*jointRegistration)
	if !ok || r.of != j {
		return errors.New("registration is not a registration returned by multiNamespaceInformer")
	}
	for n, one := range r.each {
		err = errors.Join(err, j.each[n].RemoveEventHandler(one))
	}
	return err
}

func (j *joint) AddIndexers(indexers toolscache.Indexers) error {
	return j.each[0].kind.addIndexers(indexers)
}
