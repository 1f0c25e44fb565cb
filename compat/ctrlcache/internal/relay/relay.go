// Package relay takes a request that arose on one replica to the one that owns it. The sender stores it in a
// Lease, which takes no further right, and every replica watches those. The owner of its shard queues it, and deletes the Lease.
package relay

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/leaseform"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

// The stored form. Later releases must read all of it.
const (
	componentLabel     = "tenantry.io/requests"
	requestsAnnotation = "tenantry.io/requests"
)

const (
	// perLease keeps a Lease within the server's 256 KiB of annotations.
	perLease = 400
	// gather lets a burst share its Leases.
	gather = 20 * time.Millisecond
	// unclaimedFor is how long a Lease waits for its controller to start, which a later version may lack.
	unclaimedFor = time.Hour
	timeout      = 10 * time.Second
)

// A Request is one for a controller's queue.
type Request struct {
	Controller string `json:"controller"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	Priority   int    `json:"priority,omitempty"`
}

// Config sets up a Relay. Every field is required.
type Config struct {
	Component, Namespace string
	Shards               int
	Feeds                *feed.Env
	Place                func(Request) string
	Owns                 func(place string) bool
	// Deliver is called for each request on every replica, and again on one that comes to own it.
	// It reports whether the controller is there to take it.
	Deliver func(Request) bool
}

// A Relay sends and receives. It is safe for concurrent use.
type Relay struct {
	config Config
	leases coordinationclient.LeaseInterface
	woken  chan struct{}

	mu      sync.Mutex // guards all below
	outbox  map[Request]bool
	letters map[string]*letter // by the Lease's name
}

// A letter is a Lease's requests, which are all of one shard.
type letter struct {
	requests  []Request
	seen      time.Time
	delivered bool // to this replica as their owner; used by Run alone
}

// New does no I/O.
func New(config Config) *Relay {
	return &Relay{
		config: config, woken: make(chan struct{}, 1), outbox: map[Request]bool{}, letters: map[string]*letter{},
		leases: coordinationclient.NewForConfigOrDie(config.Feeds.Client.RESTConfig()).Leases(config.Namespace), // that config is our own
	}
}

// Send does not wait.
func (r *Relay) Send(request Request) {
	r.mu.Lock()
	r.outbox[request] = true
	r.mu.Unlock()
	r.Wake()
}

// Wake is for a new shard or a new controller.
func (r *Relay) Wake() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

// Run returns when ctx ends.
func (r *Relay) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	query := feed.Query{
		Source: "requests", Resource: leaseform.Resource, Namespace: r.config.Namespace,
		Labels: componentLabel + "=" + r.config.Component, Form: feed.Protobuf, Shared: true,
	}
	watching.Go(func() { r.config.Feeds.New(query, sink{r}).Run(ctx) })
	for failures, pause := 0, unclaimedFor; ; {
		select {
		case <-ctx.Done():
			return
		case <-r.woken:
		case <-time.After(pause):
		}
		dispatch.Sleep(ctx, gather)
		err := errors.Join(r.Flush(ctx), r.collect(ctx))
		if pause = unclaimedFor; err == nil || ctx.Err() != nil {
			failures = 0
			continue
		}
		failures++
		r.config.Feeds.Log.Error(err, "Cannot pass requests between replicas; retrying")
		dispatch.Sleep(ctx, dispatch.Backoff(failures))
		pause = 0
	}
}

// Flush stores what Send was given. What it cannot store stays for the next call.
func (r *Relay) Flush(ctx context.Context) error {
	r.mu.Lock()
	outbox := r.outbox
	r.outbox = map[Request]bool{}
	r.mu.Unlock()
	byShard := map[int][]Request{}
	for request := range outbox {
		index := shard.Of(r.config.Place(request), r.config.Shards)
		byShard[index] = append(byShard[index], request)
	}
	var err error
	for _, requests := range byShard {
		for batch := range slices.Chunk(requests, perLease) {
			if err == nil {
				err = r.post(ctx, batch)
			}
			if err != nil {
				r.putBack(batch)
			}
		}
	}
	return err
}

func (r *Relay) putBack(requests []Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, request := range requests {
		r.outbox[request] = true
	}
}

func (r *Relay) post(ctx context.Context, requests []Request) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	text, _ := json.Marshal(requests) // it is plain data
	_, err := r.leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name:        r.config.Component + "-requests-" + strings.ToLower(rand.Text()[:12]),
		Labels:      map[string]string{componentLabel: r.config.Component},
		Annotations: map[string]string{requestsAnnotation: string(text)},
	}}, metav1.CreateOptions{})
	switch {
	case !apierrors.IsInvalid(err) && !apierrors.IsRequestEntityTooLargeError(err):
		return err
	case len(requests) == 1:
		r.config.Feeds.Log.Error(err, "Dropping a request that is too large to pass to its replica", "controller", requests[0].Controller)
		return nil
	}
	half := len(requests) / 2 // a request's name may be any text
	return errors.Join(r.post(ctx, requests[:half]), r.post(ctx, requests[half:]))
}

// collect takes the letters of this replica's shards.
func (r *Relay) collect(ctx context.Context) error {
	r.mu.Lock()
	letters := maps.Clone(r.letters)
	r.mu.Unlock()
	for name, l := range letters {
		if !r.config.Owns(r.config.Place(l.requests[0])) {
			continue
		}
		if !l.delivered {
			l.delivered = r.deliver(l)
		}
		if !l.delivered && time.Since(l.seen) < unclaimedFor {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, timeout)
		err := r.leases.Delete(limited, name, metav1.DeleteOptions{})
		cancel()
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		r.forget(name)
	}
	return nil
}

func (r *Relay) deliver(l *letter) (all bool) {
	all = true
	for _, request := range l.requests {
		taken := r.config.Deliver(request)
		all = all && taken
	}
	return all
}

func (r *Relay) forget(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.letters, name)
}

type sink struct{ *Relay }

func (s sink) read(o *wire.Object) (name string, l *letter) {
	var lease coordinationv1.Lease
	l = &letter{seen: time.Now()}
	err := wire.Unmarshal(o.Format, o.Raw, &lease)
	if err == nil {
		err = json.Unmarshal([]byte(lease.Annotations[requestsAnnotation]), &l.requests)
	}
	if err != nil || len(l.requests) == 0 {
		s.config.Feeds.Log.Error(err, "Ignoring a Lease whose requests cannot be read", "lease", lease.Name)
		return "", nil
	}
	// The others learn of the requests too, in case the owner hands its shard on before it has run them.
	if !s.config.Owns(s.config.Place(l.requests[0])) {
		s.deliver(l)
	}
	return lease.Name, l
}

func (s sink) Event(deleted bool, o *wire.Object) {
	if deleted {
		s.forget(string(o.Name))
	} else if name, l := s.read(o); l != nil {
		s.mu.Lock()
		s.letters[name] = l
		s.mu.Unlock()
		s.Wake()
	}
}

func (s sink) Load() feed.Load {
	letters := map[string]*letter{}
	add := func(o *wire.Object) {
		if name, l := s.read(o); l != nil {
			letters[name] = l
		}
	}
	return feed.LoadOf(add, func(string) {
		s.mu.Lock()
		s.letters = letters
		s.mu.Unlock()
		s.Wake()
	})
}

func (s sink) Health(h part.Health) {
	if h.Err != nil {
		s.config.Feeds.Log.Error(h.Err, "Cannot follow the requests of other replicas", "failures", h.Failures)
	}
}
