package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/testing/faults"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/subscribers/adopt"
	"github.com/tenantry/tenantry/subscribers/provision"
)

// Worker is the subscriber that hangs on request.
const Worker = "worker"

// A server is the state of a replica's process.
type server struct {
	spec
	manager *tenantry.Manager
	faults  faults.Injector
	hang    atomic.Pointer[string]
	resumed context.Context // ends at SIGCONT

	mu        sync.Mutex // guards events and condemned
	condemned map[string]bool
	events    *json.Encoder
}

// Serve is the whole life of a replica's process. It stops when ctx or its input ends.
func Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	resumed, forget := signal.NotifyContext(context.WithoutCancel(ctx), syscall.SIGCONT)
	defer forget()
	s, orders := &server{events: json.NewEncoder(out), resumed: resumed, condemned: map[string]bool{}}, json.NewDecoder(in)
	if err := orders.Decode(&s.spec); err != nil {
		return fmt.Errorf("cannot read the replica's spec: %w", err)
	}
	if err := s.prepare(); err != nil {
		return err
	}
	go func() {
		defer stop()
		s.obey(orders)
	}()
	go s.follow(ctx)
	return s.manager.Run(ctx)
}

// emit is unbuffered, so that SIGKILL loses nothing.
func (s *server) emit(e Event) {
	if e.At.IsZero() {
		e.At = time.Now()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.events.Encode(e) // fails only if the scenario has gone, which ends the input too
}

func (s *server) prepare() error {
	c, err := config.Parse("the fleet's config", []byte(s.Config))
	if err != nil {
		return err
	}
	rest, err := clientcmd.BuildConfigFromFlags("", s.Kubeconfig)
	if err != nil {
		return err
	}
	rest.Wrap(s.record) // inside the faults, so it sees only what reaches the server
	s.manager, err = tenantry.New(s.faults.Wrap(rest), tenantry.Options{
		Name: c.Name, Selector: c.Selector, Shards: s.Shards, Conditions: c.Conditions, DrainTimeout: c.DrainTimeout,
		Coordination: &tenantry.Coordination{Namespace: c.Coordination.Namespace, Identity: s.Identity, LeaseDuration: c.Coordination.LeaseDuration},
		Logger:       logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)),
	})
	if err != nil {
		return err
	}
	pods, err := tenantry.Watch[*corev1.Pod](s.manager, tenantry.WatchOptions{})
	if err != nil {
		return err
	}
	_, err = pods.Handle("journal", func(_ context.Context, e tenantry.Event[*corev1.Pod]) error {
		s.emit(Event{Kind: handled, Tenant: e.Object.Namespace})
		return nil
	})
	// Churn would otherwise be held as a mass departure.
	return errors.Join(err, provision.Register(s.manager, provision.Options{Objects: c.Provision.Unstructured(), ForceSweep: true}), s.subscribe())
}

func (s *server) subscribe() error {
	note := func(kind Kind) func(context.Context, tenantry.Tenant) error {
		return func(_ context.Context, t tenantry.Tenant) error {
			s.emit(Event{Kind: kind, Tenant: t.Name, Epoch: t.Epoch})
			return nil
		}
	}
	worker := tenantry.Subscriber{
		Name: Worker, Add: note(served),
		Remove: func(_ context.Context, t tenantry.Tenant, _ tenantry.Reason) error {
			if tenant := s.hang.Load(); tenant != nil && *tenant == t.Name {
				select {}
			}
			return nil
		},
	}
	if s.Adopt {
		opts := adopt.Options{StampKey: stampKey, Kinds: []adopt.Kind{adopt.For(s.keep)}}
		if s.Stale {
			opts.Concurrency = 1024 // or the writes that are held would keep out the other verb
		}
		adopter, err := adopt.Register(s.manager, opts)
		if err != nil {
			return err
		}
		worker.After = []string{adopter.Name()}
	}
	return errors.Join(s.manager.Subscribe(worker), s.manager.Subscribe(tenantry.Subscriber{
		Name: "interval", BeforeCaches: true, Add: note(began),
		Remove: func(ctx context.Context, t tenantry.Tenant, _ tenantry.Reason) error { return note(ended)(ctx, t) },
	}))
}

// stale leaves out the tenants that come and go: one that is away has no successor to lose to.
func (s *server) stale(tenant string) bool {
	return s.Stale && s.resumed.Err() == nil && !strings.HasPrefix(tenant, restlessPrefix)
}

func (s *server) keep(_ context.Context, t tenantry.Tenant, pod *corev1.Pod) (bool, error) {
	return pod.Labels[fateLabel] != fateDiscard && (!s.stale(t.Name) || !s.condemns(t.Name)), nil
}

// condemns picks every second tenant that it is asked about, and stays with its choice.
func (s *server) condemns(tenant string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, chosen := s.condemned[tenant]; !chosen {
		s.condemned[tenant] = len(s.condemned)%2 == 0
	}
	return s.condemned[tenant]
}

func (s *server) obey(orders *json.Decoder) {
	var cut atomic.Bool
	s.faults.Inject(faults.Cut, func(*http.Request) bool { return cut.Load() })
	for {
		var o order
		if orders.Decode(&o) != nil {
			return
		}
		s.hang.Store(&o.Hang)
		cut.Store(o.Cut)
		if o.Cut {
			s.faults.CutWatches()
		}
		objects := 0
		for _, e := range s.manager.Ledger() {
			if e.Kind == leak.Objects {
				objects += e.Count
			}
		}
		s.emit(Event{Kind: counted, N: objects})
	}
}

// follow reports readiness, and each change in the number of shards owned.
func (s *server) follow(ctx context.Context) {
	isReady, last := s.manager.Ready(), 0
	for dispatch.Sleep(ctx, pollEvery) {
		n := 0
		for _, shard := range extend.Table(s.manager).Gauges() {
			if shard.Owned {
				n++
			}
		}
		if n != last {
			last = n
			s.emit(Event{Kind: owns, N: n})
		}
		select {
		case <-isReady:
			isReady = nil
			s.emit(Event{Kind: ready})
		default:
		}
	}
}
