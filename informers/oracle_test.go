package informers_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
)

type key struct{ namespace, name string }

// oracle knows every state that each object has had, and judges what the views
// and handlers show against it. An object carries its place in that history.
type oracle struct {
	mu       sync.Mutex          // guards all below, and every reader and handler
	history  map[key][]types.UID // empty where the selector matches no object
	joinedAt map[key]int         // the place in history when the namespace last joined
	added    map[string]bool     // between the end of Add and the start of Remove
	leaving  map[string]bool
	deleted  map[types.UID]bool // namespaces
	handlers []*handler
	troubled bool // a handler has blocked or failed since everything last settled
	problems []string
}

func (o *oracle) problem(format string, args ...any) {
	o.problems = append(o.problems, fmt.Sprintf(format, args...))
}

// states starts with the absence that comes before an object's creation.
func (o *oracle) states(k key) []types.UID {
	if o.history[k] == nil {
		o.history[k] = []types.UID{""}
	}
	return o.history[k]
}

func (o *oracle) latest(k key) (place int, uid types.UID) {
	states := o.states(k)
	return len(states) - 1, states[len(states)-1]
}

func placeOf(object tenantry.Object) int {
	place, _ := strconv.Atoi(object.GetAnnotations()["place"])
	return place
}

// reader follows how far one view has come in each object's history.
type reader struct {
	list    func(namespace string) ([]tenantry.Object, error)
	reached map[key]int
}

// read fails unless each name is in a state at or after the one that it had
// reached. That rules out going back in time and returning from the dead alike.
func (o *oracle) read(r *reader, namespace string) error {
	objects, err := r.list(namespace)
	if err != nil {
		return err
	}
	shown := map[string]tenantry.Object{}
	for _, object := range objects {
		if shown[object.GetName()] = object; object.GetNamespace() != namespace || object.GetAnnotations()["home"] != namespace {
			o.problem("%s shows an object of %s", namespace, object.GetAnnotations()["home"])
		}
	}
	for _, name := range objectNames {
		k := key{namespace, name}
		states, from := o.states(k), r.reached[k]
		place := from + slices.Index(states[from:], "")
		if object := shown[name]; object != nil {
			if place = placeOf(object); states[place] != object.GetUID() {
				o.problem("%v shows state %d, which the selector does not match", k, place)
			}
		}
		if place < from {
			o.problem("%v went back from state %d of %q to %v", k, from, states, shown[name])
			continue
		}
		r.reached[k] = place
	}
	return nil
}

// readLatest fails unless the view equals the server.
func (o *oracle) readLatest(r *reader, namespace string) {
	for _, name := range objectNames {
		r.reached[key{namespace, name}], _ = o.latest(key{namespace, name})
	}
	if err := o.read(r, namespace); err != nil {
		o.problem("a settled tenant cannot be read: %v", err)
	}
}

func (o *oracle) subscriber(r *reader) tenantry.Subscriber {
	return tenantry.Subscriber{
		Name: "oracle",
		Add: func(_ context.Context, t tenantry.Tenant) error {
			o.mu.Lock()
			defer o.mu.Unlock()
			for _, name := range objectNames {
				k := key{t.Name, name}
				r.reached[k] = max(r.reached[k], o.joinedAt[k])
			}
			if err := o.read(r, t.Name); err != nil {
				o.problem("Add cannot read: %v", err)
			}
			o.added[t.Name], o.leaving[t.Name] = true, false
			return nil
		},
		Remove: func(_ context.Context, t tenantry.Tenant, reason tenantry.Reason) error {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.added[t.Name] = false
			if err := o.read(r, t.Name); err != nil {
				o.problem("Remove cannot read: %v", err)
			}
			for _, h := range o.handlers {
				h.removed(t.Name, reason)
			}
			return nil
		},
	}
}

// knowledge is what a handler was last told of a name.
type knowledge struct {
	uid         types.UID
	place       int
	accepted    bool
	deleteTried bool
}

type handler struct {
	oracle       *oracle
	registration *tenantry.Registration
	known        map[key]knowledge
	told         map[types.UID]bool // objects that it has been given
	owed         map[types.UID]key  // objects that could be read while it served their tenant
	running      map[string]bool
	blocked      chan struct{} // nil unless it blocks
	failing      bool
	closed       bool
}

func (h *handler) handle(ctx context.Context, t tenantry.Tenant, object tenantry.Object, deleted bool) error {
	o, k := h.oracle, key{t.Name, object.GetName()}
	o.mu.Lock()
	h.judge(t, object, deleted)
	h.running[t.Name] = true
	if h.told == nil {
		h.told = map[types.UID]bool{}
	}
	h.told[object.GetUID()] = true
	h.known[k] = knowledge{uid: object.GetUID(), place: placeOf(object), deleteTried: deleted}
	blocked := h.blocked
	o.mu.Unlock()
	if blocked != nil {
		select {
		case <-blocked:
		case <-ctx.Done():
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	h.running[t.Name] = false
	switch {
	case h.failing || ctx.Err() != nil:
		return errors.New("not now")
	case deleted:
		delete(h.known, k)
	default:
		h.known[k] = knowledge{uid: object.GetUID(), place: placeOf(object), accepted: true}
	}
	return nil
}

func (h *handler) judge(t tenantry.Tenant, object tenantry.Object, deleted bool) {
	o, k := h.oracle, key{t.Name, object.GetName()}
	last, uid, place := h.known[k], object.GetUID(), placeOf(object)
	other := func(later types.UID) bool { return later != uid }
	switch {
	case !o.added[t.Name]:
		o.problem("%v was delivered before Add or after Remove", k)
	case h.running[t.Name]:
		o.problem("calls for %s overlap", t.Name)
	case object.GetNamespace() != t.Name:
		o.problem("%s was given an object of %s", t.Name, object.GetNamespace())
	case place < max(last.place, o.joinedAt[k]) && !o.leaving[t.Name] || place < last.place:
		o.problem("%v was delivered in state %d, after %d and a join at %d", k, place, last.place, o.joinedAt[k])
	case deleted && last.uid != uid:
		o.problem("%v got a delete for %q, but knew %q", k, uid, last.uid)
	case deleted && !o.deleted[t.UID] && !slices.ContainsFunc(o.states(k)[place:], other):
		o.problem("%v got a delete, but exists", k)
	case !deleted && last.uid != "" && last.uid != uid && (!last.deleteTried || !o.leaving[t.Name]):
		o.problem("%v was re-created without a delete", k)
	}
}

// owe notes that objects could be read, so the handler must hear of them even if they go before its turn.
func (h *handler) owe(objects []tenantry.Object) {
	if h.owed == nil {
		h.owed = map[types.UID]key{}
	}
	for _, object := range objects {
		h.owed[object.GetUID()] = key{object.GetNamespace(), object.GetName()}
	}
}

func (h *handler) removed(namespace string, reason tenantry.Reason) {
	o := h.oracle
	if h.running[namespace] {
		o.problem("Remove of %s began while a handler ran", namespace)
	}
	for _, name := range objectNames {
		k := key{namespace, name}
		if _, known := h.known[k]; known && reason == tenantry.Deleted && !h.closed && !o.troubled {
			o.problem("%v got no delete with its namespace", k)
		}
		delete(h.known, k)
	}
	maps.DeleteFunc(h.owed, func(_ types.UID, k key) bool { return k.namespace == namespace })
}

// knowsLatest fails unless the handler has accepted the server's state.
func (h *handler) knowsLatest(namespace string) {
	for uid, k := range h.owed {
		if k.namespace == namespace && !h.told[uid] {
			h.oracle.problem("%v could be read as %q, but a handler never heard of it", k, uid)
		}
	}
	for _, name := range objectNames {
		k, want := key{namespace, name}, knowledge{}
		if place, uid := h.oracle.latest(k); uid != "" {
			want = knowledge{uid: uid, place: place, accepted: true}
		}
		if h.known[k] != want {
			h.oracle.problem("a handler knows %v as %+v, not %+v", k, h.known[k], want)
		}
	}
}
