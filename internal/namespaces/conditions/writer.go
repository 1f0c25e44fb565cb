package conditions

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/pace"
	"github.com/tenantry/tenantry/internal/namespaces/discovery"
	"github.com/tenantry/tenantry/shard"
)

const (
	writers      = 8
	writeTimeout = 15 * time.Second
	// watchLag bounds the wait for the watch to show a write. It never will if etcd was restored
	// to just before it. A second write is harmless otherwise: it loses against the first.
	watchLag = 30 * time.Second
)

var errUndone = errors.New("the condition keeps being undone, most likely by another process of this name with another selector or list")

// Config sets up a Writer. Every field is required.
type Config struct {
	Name      string
	Shards    int
	Client    *client.Client
	Table     *shard.Table
	Discovery *discovery.Discovery
	Log       logr.Logger
	// Silent leaves the conditions to another process of this name.
	Silent *atomic.Bool
}

// Writer brings conditions in line with tenants. It works behind the lifecycle,
// so a condition that cannot be written never blocks a tenant.
type Writer struct {
	Config
	loop    *dispatch.Loop[string]
	group   *dispatch.Group
	lane    *dispatch.Lane
	budget  *dispatch.Budget // its own: a missing right must not slow down the tenants' retries
	pacer   *pace.Pacer[string, decision]
	warning rate.Sometimes
	forget  func(namespace string)

	mu     sync.Mutex // guards writes
	writes map[string]*write
}

// write is the state of a namespace whose condition is not settled.
type write struct {
	writer    *Writer
	namespace string

	busy     bool
	from     string    // the resourceVersion that the last write replaced or lost against
	shownBy  time.Time // when to stop waiting for a later one
	failures int
	retryAt  time.Time
}

// NewWriter returns a writer that is not running yet.
func NewWriter(config Config) *Writer {
	w := &Writer{
		Config: config, loop: dispatch.NewLoop[string](), group: dispatch.NewGroup(),
		budget: dispatch.NewBudget(), pacer: pace.New[string, decision](), warning: rate.Sometimes{Interval: time.Minute},
		writes: map[string]*write{},
	}
	w.lane = dispatch.NewPool(w.group, func(float64) {}).Lane(writers)
	w.Discovery.OnChange(w.Changed)
	w.forget = w.Discovery.KeepLeaving() // a Remove can fail after the condition has been taken off
	return w
}

// Run writes until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	w.loop.Run(ctx, w.visit)
	w.group.Wait(context.WithoutCancel(ctx)) // every write ended with its shard
}

// Taken looks at a shard's namespaces, among which are those that left while nobody owned it.
func (w *Writer) Taken(index int) {
	for _, name := range w.Discovery.Names() {
		if shard.Of(name, w.Shards) == index {
			w.Changed(name)
		}
	}
}

// Changed asks for a look at one namespace.
func (w *Writer) Changed(namespace string) { w.loop.Wake(namespace) }

func (w *Writer) plan(namespace string) (discovery.Record, decision) {
	record, known := w.Discovery.Record(namespace)
	standing := w.Table.Standing(namespace)
	if !known || !standing.Owned || w.Silent.Load() {
		return record, decision{}
	}
	var tenant *shard.TenantStatus
	if status, ok := w.Table.Status(namespace); ok {
		tenant = &status
	}
	var have *corev1.NamespaceCondition
	if c, ok := record.Condition(w.Name); ok {
		have = &c
	}
	return record, decide(tenant, standing.Selected, have, time.Now())
}

func (w *Writer) visit(namespace string) time.Time {
	w.forget(namespace)
	record, d := w.plan(namespace)
	w.mu.Lock()
	defer w.mu.Unlock()
	state := w.writes[namespace]
	switch {
	case state != nil && state.busy:
	case state != nil && state.from != "" && state.from == record.ResourceVersion && time.Now().Before(state.shownBy):
		return state.shownBy // the watch has yet to show the result
	case d.action == keep:
		delete(w.writes, namespace)
		return d.again
	case state != nil && time.Now().Before(state.retryAt):
		return state.retryAt
	default:
		if state == nil {
			state = &write{writer: w, namespace: namespace}
			w.writes[namespace] = state
		}
		if delay := w.pacer.Delay(namespace, d, time.Now()); delay > 0 {
			state.retryAt = time.Now().Add(delay)
			w.warning.Do(func() {
				w.Log.Error(errUndone, "Slowing down the writes of the condition", "example", namespace, "name", w.Name)
			})
			return state.retryAt
		}
		state.busy = true
		w.lane.Submit(state)
	}
	return time.Time{}
}

// Run writes the condition as it should be by now.
func (s *write) Run(*dispatch.Slot) {
	w := s.writer
	from, err := w.sync(s.namespace)
	w.mu.Lock()
	s.busy, s.from, s.shownBy = false, from, time.Now().Add(watchLag)
	s.failures++
	if err == nil {
		s.failures = 0
	} else {
		delay := w.budget.Delay(s.failures)
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			delay += min(time.Duration(seconds)*time.Second, time.Minute)
		}
		s.retryAt = time.Now().Add(delay)
	}
	first := s.failures == 1
	w.mu.Unlock()
	if first {
		w.Log.Error(err, "Cannot write the condition; retrying", "tenant", s.namespace)
	}
	w.loop.Wake(s.namespace)
}

// sync returns the resourceVersion that it found to be outdated, if any.
func (w *Writer) sync(namespace string) (outdated string, err error) {
	owned, done, ok := w.Table.Retain(namespace)
	if !ok {
		return "", nil
	}
	defer done()
	record, d := w.plan(namespace)
	if d.action == keep {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(owned, writeTimeout)
	defer cancel()
	err = w.patch(ctx, namespace, record, d)
	switch {
	case owned.Err() != nil:
		return "", nil
	case apierrors.IsConflict(err):
		return record.ResourceVersion, nil
	}
	if old, _ := record.Condition(w.Name); d.failure && old.Reason != d.reason && w.firstTry(namespace) {
		w.raise(ctx, namespace, record.UID, d)
	}
	if err != nil {
		return "", err
	}
	w.pacer.Wrote(namespace, d, time.Now())
	return record.ResourceVersion, nil
}

func (w *Writer) firstTry(namespace string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writes[namespace].failures == 0
}

// patch carries the resourceVersion, so that a replica which has lost the shard,
// or a write for an earlier namespace of the name, cannot undo a newer state.
func (w *Writer) patch(ctx context.Context, namespace string, record discovery.Record, d decision) error {
	condition := map[string]string{"type": discovery.ConditionPrefix + w.Name}
	if d.action == remove {
		condition["$patch"] = "delete"
	} else {
		since := time.Now()
		if old, ok := record.Condition(w.Name); ok && old.Status == d.status {
			since = old.LastTransitionTime.Time
		}
		condition["status"], condition["reason"], condition["message"] = string(d.status), d.reason, d.message
		condition["lastTransitionTime"] = since.UTC().Format(time.RFC3339)
	}
	encoded, err := json.Marshal(condition)
	if err != nil {
		return err
	}
	_, err = w.Client.Do(ctx, client.Request{
		Method: http.MethodPatch, Path: client.Namespaces.Path("") + "/" + namespace + "/status",
		Query:       url.Values{"fieldManager": {w.Name}},
		Accept:      "application/vnd.kubernetes.protobuf,application/json",
		ContentType: string(types.StrategicMergePatchType),
		Body:        fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":{"conditions":[%s]}}`, record.ResourceVersion, encoded),
	})
	return err
}

// raise records an Event. Kubernetes keeps those of cluster-scoped objects in "default".
func (w *Writer) raise(ctx context.Context, namespace string, uid types.UID, d decision) {
	now := metav1.Now()
	body, err := json.Marshal(corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: namespace + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Namespace", Name: namespace, UID: uid},
		Type:           corev1.EventTypeWarning, Reason: d.reason, Message: d.message,
		Source:         corev1.EventSource{Component: w.Name},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
	if err == nil {
		_, err = w.Client.Do(ctx, client.Request{
			Method: http.MethodPost, Path: "/api/v1/namespaces/default/events", ContentType: "application/json", Body: body,
		})
	}
	if err != nil {
		w.Log.Error(err, "Cannot raise an Event", "tenant", namespace)
	}
}
