package apply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/pace"
	"github.com/tenantry/tenantry/internal/provisioning/inventory"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

const (
	// absent is a resourceVersion that no object has. The server ignores it when an apply
	// creates, and answers Conflict otherwise, which makes the apply a create-only write.
	absent = "1"
	// A request that takes longer than slowAfter gives its worker to other tenants, as long as fewer than maxYielded have.
	slowAfter  = 250 * time.Millisecond
	maxYielded = 128
	// hungAfter is just over a webhook's default timeout. A retry gets the whole time of its call.
	hungAfter = 12 * time.Second
)

var errNoAnswer = errors.New("the server did not answer")

// A connection is what all writers share.
type connection struct {
	install   string
	objects   rest.Interface
	core      typedcorev1.CoreV1Interface
	server    inventory.Server
	inventory *inventory.Inventory
	log       logr.Logger
	now       func() time.Time
	pacer     *pace.Pacer[target, plan.Fingerprint]
	limits    sync.Map // of *pace.Limit, by schema.GroupKind
}

type target struct {
	tenant string
	plan.Key
}

// A writer sends every request about the objects of one namespace, for one call.
type writer struct {
	*connection
	tenant  string
	urgency pace.Urgency
	allowed func(context.Context, plan.Step) error // is asked before each write
	yield   func()                                 // is called when a request is slow
	sent    int
	hung    map[schema.GroupKind]error
}

func (c *connection) writer(tenant string) *writer {
	return &writer{connection: c, tenant: tenant, urgency: pace.Repairing, allowed: func(context.Context, plan.Step) error { return nil }, yield: func() {}, hung: map[schema.GroupKind]error{}}
}

// send makes one request, without letting it hold up other tenants or this one's other kinds.
func (w *writer) send(ctx context.Context, r *rest.Request, key plan.Key, name ...string) (live *plan.Live, err error) {
	k := w.inventory.Kind(key)
	if k == nil { // it was retired, and has no objects left
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: key.Kind.Kind}, key.Name)
	} else if w.hung[key.Kind] != nil {
		return nil, w.hung[key.Kind]
	}
	resource, namespace := k.Resource(), ""
	if resource.Namespaced {
		namespace = w.tenant
	}
	if w.urgency != pace.Retrying {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, hungAfter)
		defer cancel()
	}
	defer time.AfterFunc(slowAfter, w.yield).Stop()
	known, ok := w.limits.Load(key.Kind)
	if !ok {
		known, _ = w.limits.LoadOrStore(key.Kind, pace.NewLimit())
	}
	began := time.Now()
	err = known.(*pace.Limit).Within(ctx, w.urgency, func() error {
		w.sent++
		result := r.AbsPath(append([]string{resource.Path(namespace)}, name...)...).Do(ctx)
		raw, _ := result.Raw()
		if err = result.Error(); err == nil {
			live, err = plan.Observe(w.install, key, raw)
		} else if code := client.Code(err); code == 0 || code == http.StatusGatewayTimeout {
			err = fmt.Errorf("%w: %w", errNoAnswer, err)
		}
		return err
	})
	if code := client.Code(err); errors.Is(err, pace.ErrBusy) || err != nil && time.Since(began) >= pace.StuckAfter && (code == 0 || code >= http.StatusInternalServerError) {
		w.hung[key.Kind] = pace.ErrBusy
	}
	return live, err
}

func (w *writer) read(ctx context.Context, key plan.Key) (*plan.Live, error) {
	live, err := w.send(ctx, w.objects.Get(), key, key.Name)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("cannot read %s: %w", key, err)
	}
	if k := w.inventory.Kind(key); k != nil && live != nil && live.Ours && live.Labelled && live.Tenant == w.tenant {
		k.Learn(live)
	}
	return live, nil
}

func (w *writer) patch(ctx context.Context, key plan.Key, kind types.PatchType, manager string, body []byte, dryRun ...string) (*plan.Live, error) {
	options := &metav1.PatchOptions{FieldManager: manager, DryRun: dryRun}
	if kind == types.ApplyYAMLPatchType {
		options.Force = new(true)
	}
	r := w.objects.Patch(kind).SpecificallyVersionedParams(options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Body(body)
	return w.send(ctx, r, key, key.Name)
}

func (w *writer) create(ctx context.Context, step plan.Step, dryRun ...string) (*plan.Live, error) {
	body, _ := json.Marshal(step.Object.Object) // it came from JSON
	options := &metav1.CreateOptions{FieldManager: w.install, DryRun: dryRun}
	r := w.objects.Post().SpecificallyVersionedParams(options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Body(body)
	return w.send(ctx, r, step.Key)
}

// try returns nil if the server would take the step's object as a new one.
func (w *writer) try(ctx context.Context, step plan.Step) error {
	if _, err := w.create(ctx, step, metav1.DryRunAll); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("cannot create %s anew: %w", step.Key, explained(step, err))
	}
	// A dry run allocates no address, so it cannot tell that one is taken.
	address, _, _ := unstructured.NestedString(step.Object.Object, "spec", "clusterIP")
	if step.Kind != manifest.Service || address == "" || address == corev1.ClusterIPNone {
		return nil
	}
	services, err := w.core.Services("").List(ctx, metav1.ListOptions{FieldSelector: "spec.clusterIP=" + address})
	if apierrors.IsBadRequest(err) { // Kubernetes 1.30 lacks that selector
		services, err = w.core.Services("").List(ctx, metav1.ListOptions{})
	}
	if err == nil && slices.ContainsFunc(services.Items, func(s corev1.Service) bool { return s.Spec.ClusterIP == address && s.UID != step.Live.UID }) {
		return fmt.Errorf("another Service has the clusterIP %s", address)
	}
	return err
}

// rehearse sends a merge patch as a dry run.
func (w *writer) rehearse(ctx context.Context, step plan.Step, patch []byte) error {
	_, err := w.patch(ctx, step.Key, types.MergePatchType, w.install, patch, metav1.DryRunAll)
	return explained(step, err)
}

// do takes a step, and returns the object as it then is: nil once it is gone.
func (w *writer) do(ctx context.Context, step plan.Step) (live *plan.Live, err error) {
	at, what := target{w.tenant, step.Key}, plan.Fingerprint{}
	if step.Want != nil && !step.Deletes() {
		what = step.Want.Fingerprint
	}
	if w.pacer.Delay(at, what, w.now()) > 0 {
		return nil, fmt.Errorf("%s is changed as fast as it is repaired, so repairs have slowed down; look in its managedFields for the other writer, "+
			"which may be another process named %s with another config", step.Key, w.install)
	}
	if err := w.allowed(ctx, step); err != nil {
		return nil, err
	}
	verb, done, write, log := "apply", "Applied", w.write, w.log.V(1)
	if step.Op == plan.Release {
		verb, done, log = "release", "Released", w.log
	} else if step.Deletes() {
		verb, done, write, log = "delete", "Deleted", w.delete, w.log
	}
	if live, err = write(ctx, step); err != nil && (verb == "apply" || !apierrors.IsNotFound(err)) {
		return nil, fmt.Errorf("cannot %s %s: %w", verb, step.Key, explained(step, err))
	}
	log.Info(done, "tenant", w.tenant, "object", step.String(), "reason", step.Reason, "fields", step.Fields)
	w.pacer.Wrote(at, what, w.now())
	if step.Settles() {
		live = live.Settled(step.Want.Fingerprint)
	}
	if k := w.inventory.Kind(step.Key); k != nil && live == nil {
		k.Forget(step.Live)
	} else if k != nil {
		k.Learn(live)
	}
	return live, nil
}

func (w *writer) write(ctx context.Context, step plan.Step) (live *plan.Live, err error) {
	if step.Primes {
		return w.apply(ctx, step.Live, priming(step))
	}
	if live = step.Live; step.MergePatch != nil {
		live, err = w.patch(ctx, step.Key, types.MergePatchType, step.Manager, step.MergePatch)
	}
	if base := live; err == nil && step.Object != nil {
		if live, err = w.apply(ctx, base, step); base != nil && (apierrors.IsBadRequest(err) || client.Code(err) == http.StatusInternalServerError) {
			live, err = w.applyInServedVersion(ctx, base, step, err)
		}
	}
	if err != nil {
		return nil, err
	}
	if sequel := step.Sequel(w.install, live); sequel != nil {
		if next, err := w.patch(ctx, step.Key, types.MergePatchType, plan.Restorer(w.install), sequel); err != nil && !apierrors.IsConflict(err) {
			w.log.Error(explained(step, err), "Cannot finish a write's labels, annotations or field owners", "tenant", w.tenant, "object", step.String())
		} else if err == nil && !step.Settles() { // it may have somebody's edit in it, and so must be compared
			live = next
		}
	}
	return live, nil
}

// priming returns the empty apply that takes the place of a step.
func priming(step plan.Step) plan.Step {
	empty := &unstructured.Unstructured{}
	empty.SetGroupVersionKind(step.Object.GroupVersionKind())
	empty.SetName(step.Name)
	return plan.Step{Op: step.Op, Key: step.Key, Live: step.Live, Object: empty, Primes: true}
}

// apply writes over exactly the version that was judged, or over nothing.
func (w *writer) apply(ctx context.Context, base *plan.Live, step plan.Step, dryRun ...string) (*plan.Live, error) {
	if step.Post {
		return w.create(ctx, step, dryRun...)
	}
	obj := step.Object.DeepCopy()
	obj.SetResourceVersion(absent)
	if base != nil {
		obj.SetUID(base.UID)
		obj.SetResourceVersion(base.ResourceVersion)
	}
	body, _ := json.Marshal(obj.Object) // it came from JSON
	return w.patch(ctx, step.Key, types.ApplyYAMLPatchType, plan.MarksOf(w.install, step.Patch).Manager, body, dryRun...)
}

// applyInServedVersion is for a server that cannot merge, because managedFields names a version that the kind has lost.
func (w *writer) applyInServedVersion(ctx context.Context, base *plan.Live, step plan.Step, refusal error) (*plan.Live, error) {
	entries, served := base.Body().GetManagedFields(), step.Object.GetAPIVersion()
	if !slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return e.APIVersion != served }) {
		return nil, refusal
	}
	versions, err := w.server.Versions(ctx, step.Kind)
	lost := false
	for i, entry := range entries {
		if _, version, _ := strings.Cut(entry.APIVersion, "/"); len(versions) > 0 && !slices.Contains(versions, version) {
			entries[i].APIVersion, lost = served, true
		}
	}
	if !lost {
		return nil, errors.Join(refusal, err)
	}
	if base, err = w.patch(ctx, step.Key, types.MergePatchType, w.install, base.Reassigning(entries)); err != nil {
		return nil, err
	}
	return w.apply(ctx, base, step)
}

// delete removes exactly the version that was judged. It returns the object if finalizers keep it.
func (w *writer) delete(ctx context.Context, step plan.Step) (*plan.Live, error) {
	body, _ := json.Marshal(metav1.DeleteOptions{ // it is plain data
		TypeMeta:          metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions:     &metav1.Preconditions{UID: &step.Live.UID, ResourceVersion: &step.Live.ResourceVersion},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	live, err := w.send(ctx, w.objects.Delete().Body(body), step.Key, step.Name)
	if err != nil || !live.Deleting() || !live.Finalizers {
		return nil, err
	}
	return live, nil
}
