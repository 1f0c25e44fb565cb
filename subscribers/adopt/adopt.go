// Package adopt takes over the objects that earlier instances of a controller left in
// each tenant, so that a restart or a hand-over keeps warm workloads and clears the rest.
//
// An instance marks its objects with a stamp that holds the epoch of its ownership. Each
// time a tenant is activated, adoption asks a callback about every object with an older
// stamp, re-stamps those to keep, and only then deletes the others. Unstamped objects
// are left alone. It needs the rights to list, patch and delete each kind in the tenants.
//
// docs/reference/replicas.md describes the stamps and the guarantees.
package adopt

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/metadata"

	"github.com/tenantry/tenantry"
)

// Options says what to adopt. Only Kinds is required.
type Options struct {
	// Name is the subscriber's name. Default "adopt".
	Name string
	// Kinds are the kinds to adopt, each with its callback.
	Kinds []Kind
	// Selector is a label selector for the objects. Default: all.
	Selector string
	// StampKey is the annotation that holds the stamp. No two components may share one
	// on the same objects. Default "stamp.tenantry.io/" and the manager's name.
	StampKey string
	// LegacyLabel is a label that counts as the stamp of an object without the
	// annotation. It is never written, since a selector may depend on it.
	LegacyLabel string
	// Concurrency bounds the patches and deletes in flight, over all tenants. Default 16.
	Concurrency int
	// DryRun calls the callbacks, logs and counts, but writes nothing.
	DryRun bool
	// Alone promises that no other instance runs at the same time, not even during an
	// update. Without Coordination nothing is discarded unless it is set.
	Alone bool
	// After names subscribers that are added before this one.
	After []string
	// Timeout bounds one attempt at one tenant. The next attempt goes on from
	// there. Default 30 seconds.
	Timeout time.Duration
}

// Adopter is a registered adoption. It is safe for concurrent use.
type Adopter struct {
	manager  *tenantry.Manager
	counts   *prometheus.CounterVec
	log      logr.Logger
	options  Options
	instance string // tells processes apart where the epoch is always 0
	objects  metadata.Interface
	writes   *semaphore.Weighted

	mu         sync.Mutex // guards unfinished
	unfinished map[string]*progress
}

// Register subscribes adoption to mgr. A tenant is not active until its objects are
// adopted. One whose discards fail is active and degraded, and they are retried.
func Register(mgr *tenantry.Manager, opts Options) (*Adopter, error) {
	o := mgr.Options()
	opts.Name = cmp.Or(opts.Name, "adopt")
	opts.StampKey = cmp.Or(opts.StampKey, "stamp.tenantry.io/"+o.Name)
	opts.Concurrency = cmp.Or(opts.Concurrency, 16)
	opts.Kinds = slices.Clone(opts.Kinds)
	if err := errors.Join(opts.validate(), identify(opts.Kinds, o.Scheme)); err != nil {
		return nil, fmt.Errorf("adopt: %w", err)
	}
	objects, err := metadata.NewForConfig(mgr.RESTConfig())
	if err != nil {
		return nil, fmt.Errorf("adopt: %w", err)
	}
	a := &Adopter{
		manager: mgr, log: o.Logger.WithName(opts.Name), options: opts, instance: strings.ToLower(rand.Text()[:10]),
		objects: objects, writes: semaphore.NewWeighted(int64(opts.Concurrency)), unfinished: map[string]*progress{},
	}
	a.counts, err = registerCounts(o.Registerer)
	if err != nil {
		return nil, fmt.Errorf("adopt: cannot register metrics: %w", err)
	}
	err = mgr.Subscribe(tenantry.Subscriber{
		Name: opts.Name, Add: a.add, Resync: a.resync, Remove: a.remove, After: opts.After, Timeout: opts.Timeout,
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

// Name is the subscriber's name, for the After of those that need adoption done.
func (a *Adopter) Name() string { return a.options.Name }

func (o Options) validate() error {
	var problems []error
	if len(o.Kinds) == 0 {
		problems = append(problems, errors.New("Options.Kinds is empty; name at least one kind with For or ForKind"))
	}
	if _, err := labels.Parse(o.Selector); err != nil {
		problems = append(problems, fmt.Errorf("Options.Selector: bad selector %q: %w", o.Selector, err))
	}
	if why := validation.IsQualifiedName(o.StampKey); len(why) > 0 {
		problems = append(problems, fmt.Errorf("Options.StampKey: bad key %q: %s", o.StampKey, why[0]))
	}
	if why := validation.IsQualifiedName(o.LegacyLabel); o.LegacyLabel != "" && len(why) > 0 {
		problems = append(problems, fmt.Errorf("Options.LegacyLabel: bad key %q: %s", o.LegacyLabel, why[0]))
	}
	if o.Concurrency < 1 {
		problems = append(problems, fmt.Errorf("Options.Concurrency is %d; use 1 or more", o.Concurrency))
	}
	return errors.Join(problems...)
}

func (a *Adopter) add(ctx context.Context, t tenantry.Tenant) error {
	var err error
	p := a.newPass(t, cmp.Or(a.progressOf(t), &progress{}))
	// A namespace on its way out takes its objects along, and perhaps our rights first.
	if !t.Terminating {
		err = p.run(ctx)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil {
		a.unfinished[t.Name] = p.progress
	} else {
		delete(a.unfinished, t.Name)
	}
	return err
}

func (a *Adopter) progressOf(t tenantry.Tenant) *progress {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.unfinished[t.Name]
}

// resync costs no request unless an earlier pass left work undone.
func (a *Adopter) resync(ctx context.Context, t tenantry.Tenant) error {
	if a.progressOf(t) == nil {
		return nil
	}
	return a.add(ctx, t)
}

func (a *Adopter) remove(_ context.Context, t tenantry.Tenant, _ tenantry.Reason) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.unfinished, t.Name)
	return nil
}
