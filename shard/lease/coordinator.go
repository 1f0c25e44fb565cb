// Package lease spreads shards over replicas with Kubernetes Leases: one per
// replica for membership, one per shard for ownership, and one that records the
// number of shards. Programs use it through tenantry.Options.Coordination.
//
// This is the engine, which may change in any release. No program needs to import it.
package lease

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/leaseform"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/shard"
)

// refusalsAtStart allows a few seconds for rights that were granted together
// with the process to take effect.
const refusalsAtStart = 6

// Config sets up a Coordinator. All but Identity is required.
type Config struct {
	Name, Namespace, Identity string
	Shards                    int
	Duration                  time.Duration
	Feeds                     *feed.Env
	Table                     *shard.Table
	Ledger                    *leak.Ledger // names the work that overstays a hand-over
	// Take starts work on a shard, and DrainTime is how long that work has to stop.
	Take      func(index int, epoch uint64)
	DrainTime time.Duration
	// Assigned is called when this replica has taken its share of the shards.
	Assigned func()
}

// Coordinator takes and releases a table's shards.
type Coordinator struct {
	config   Config
	log      logr.Logger
	identity string
	suffix   string // makes the identity unique to the process
	duration time.Duration
	leases   coordinationclient.LeaseInterface
	observer *observer
	wake     chan struct{}
	working  []atomic.Pointer[term] // by shard; nil unless its work has started and not yet stopped

	// Used by Run alone.
	terms       map[int]*term
	memberSince time.Time // zero unless this replica's own Lease is seen to be live
	installed   bool      // some Lease has shown that this is not a first install
	notice      string    // the last thing said about the layout
	assigned    func()
}

// New returns a coordinator. It does no I/O.
func New(config Config) *Coordinator {
	for _, event := range []string{eventAcquired, eventReleased, eventLost} {
		config.Feeds.Metrics.HandOvers.WithLabelValues(event)
	}
	return &Coordinator{
		config: config, identity: config.Identity, suffix: strings.ToLower(rand.Text()[:10]), duration: config.Duration,
		wake: make(chan struct{}, 1), terms: map[int]*term{}, working: make([]atomic.Pointer[term], config.Shards),
		assigned: sync.OnceFunc(config.Assigned),
	}
}

// The timings all follow from the Lease duration: 2 s, 10 s, 1 s and 3.75 s by default.

func (c *Coordinator) renewEvery() time.Duration { return c.duration * 2 / 15 }

// giveUpAfter leaves a third of the duration for the work to stop.
func (c *Coordinator) giveUpAfter() time.Duration { return c.duration * 2 / 3 }

// settleFor lets replicas that start, or return from an outage, see each other
// before any of them takes more than its share.
func (c *Coordinator) settleFor() time.Duration { return min(c.duration/4, time.Second) }

func (c *Coordinator) requestTimeout() time.Duration { return max(c.duration/4, time.Second) }

func (c *Coordinator) requestReconcile() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// Run coordinates until ctx ends, then hands over every shard. It returns an
// error only if the server refuses the Leases from the start.
func (c *Coordinator) Run(parent context.Context) error {
	if c.identity == "" {
		c.identity, _ = os.Hostname() // the suffix alone will do
	}
	c.identity += "_" + c.suffix
	c.log = c.config.Feeds.Log.WithValues("replica", c.identity)
	client, err := coordinationclient.NewForConfig(c.config.Feeds.Client.RESTConfig())
	if err != nil {
		return fmt.Errorf("tenantry: %w", err)
	}
	c.leases = client.Leases(c.config.Namespace)

	ctx, refuse := context.WithCancelCause(parent)
	defer refuse(nil)
	c.observer = &observer{log: c.log, changed: c.requestReconcile, refused: refuse}
	var running sync.WaitGroup
	running.Go(func() { c.heartbeat(ctx, refuse) })
	running.Go(func() {
		query := feed.Query{
			Source: "leases", Resource: leaseform.Resource, Namespace: c.config.Namespace,
			Labels: c.selector(), Form: feed.Protobuf, Shared: true,
		}
		c.config.Feeds.New(query, c.observer).Run(ctx)
	})
	tick := time.NewTicker(c.settleFor() / 4)
	defer tick.Stop()
	for ctx.Err() == nil {
		c.reconcile(ctx, &running)
		select {
		case <-ctx.Done():
		case <-c.wake:
		case <-tick.C:
		}
	}
	running.Wait()
	if parent.Err() != nil {
		return nil
	}
	return fmt.Errorf("tenantry: Coordination needs the namespace %q, and the rights to get, list, watch, create, update and delete Leases in it: %w",
		c.config.Namespace, context.Cause(ctx))
}

func (c *Coordinator) reconcile(ctx context.Context, running *sync.WaitGroup) {
	leases, current := c.observer.snapshot()
	now := time.Now()
	for index, t := range c.terms {
		if t.finished() {
			delete(c.terms, index)
		} else {
			t.check(leases[c.shardName(index)])
		}
	}
	// Seeing its own renewals proves that the replica's view is fresh.
	switch own, ok := leases[c.replicaName()]; {
	case !current || !ok || now.Sub(own.at) > c.giveUpAfter():
		c.memberSince = time.Time{}
		return
	case c.memberSince.IsZero():
		c.memberSince = now
	}
	usable, busy := c.keepLayout(ctx, leases, now)
	if busy || now.Sub(c.memberSince) < c.settleFor() {
		return
	}
	c.forgetDeadReplicas(ctx, leases, now)
	owners := make([]string, c.config.Shards)
	if usable {
		owners = assign(c.holders(leases), liveReplicas(leases, c.config.Shards, now))
	}
	acquiring := false
	for index, owner := range owners {
		t := c.terms[index]
		if s, ok := leases[c.shardName(index)]; t == nil && ok && owner == c.identity && (!s.held(now) || leaseform.Holder(s.Lease) == owner) {
			t = c.newTerm(ctx, index, s.Lease)
			c.terms[index] = t
			running.Go(func() { t.run(ctx) })
		}
		switch {
		case t == nil:
		case owner != c.identity:
			t.end(errReassigned)
		case !t.taken.Load():
			acquiring = true
		}
	}
	if !acquiring {
		c.assigned()
	}
}

// holders ignores expiry, so that after an outage each replica gets its own shards back.
func (c *Coordinator) holders(leases map[string]observedLease) []string {
	holders := make([]string, c.config.Shards)
	for index := range holders {
		if s, ok := leases[c.shardName(index)]; ok {
			holders[index] = leaseform.Holder(s.Lease)
		}
	}
	return holders
}

func liveReplicas(leases map[string]observedLease, shards int, now time.Time) (identities []string) {
	for _, s := range leases {
		if s.is(leaseform.RoleReplica) && s.held(now) && leaseform.Shards(s.Lease) == shards {
			identities = append(identities, leaseform.Holder(s.Lease))
		}
	}
	slices.Sort(identities)
	return slices.Compact(identities)
}
