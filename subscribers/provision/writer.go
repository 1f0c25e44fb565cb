package provision

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// absent is a resourceVersion that no object has. The server ignores it when an apply
// creates, and answers Conflict otherwise, which makes the apply a create-only write.
const absent = "1"

// A writer sends every request about the objects of one namespace, for one call of plan.Settle.
type writer struct {
	p  *provisioner
	of plan.Tenant
	// confirm, if set, fails if the namespace turns out to be a tenant. It is asked before each write.
	confirm func(context.Context) error
	unseen  bool // the namespace left while no process watched
	joining bool // it has no objects yet
	current bool // the record has shown our config to be the newest
}

// The pacer tells writes apart by these.
type (
	target struct {
		tenant string
		plan.Key
	}
	write struct {
		deletes bool
		plan.Fingerprint
	}
)

// send makes one request, and returns the object in the answer.
func (w *writer) send(ctx context.Context, r *rest.Request, key plan.Key, named bool) ([]byte, error) {
	k := w.p.kinds.get(key)
	if k == nil {
		return nil, errors.New("its kind is no longer followed")
	}
	resource, _ := k.located()
	path := []string{resource.Path("")}
	if resource.Namespaced {
		path[0] = resource.Path(w.of.Name)
	}
	if named {
		path = append(path, key.Name)
	}
	result := r.AbsPath(path...).Do(ctx)
	raw, _ := result.Raw()
	return raw, result.Error()
}

func (w *writer) exchange(ctx context.Context, r *rest.Request, key plan.Key) (*plan.Live, error) {
	raw, err := w.send(ctx, r, key, true)
	if err != nil {
		return nil, err
	}
	return plan.Observe(w.p.install.Name, key, raw)
}

func (w *writer) patch(ctx context.Context, key plan.Key, kind types.PatchType, body []byte, dryRun ...string) (*plan.Live, error) {
	r := w.p.objects.Patch(kind).Param("fieldManager", plan.MarksOf(w.p.install.Name, key.Patch).Manager).Body(body)
	for _, stage := range dryRun {
		r.Param("dryRun", stage)
	}
	if kind == types.ApplyYAMLPatchType {
		r.Param("force", "true")
	}
	return w.exchange(ctx, r, key)
}

// Read implements plan.Cluster.
func (w *writer) Read(ctx context.Context, key plan.Key) (*plan.Live, error) {
	if w.p.kinds.get(key) == nil {
		return nil, nil // it was retired, and has no objects left
	}
	live, err := w.exchange(ctx, w.p.objects.Get(), key)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("cannot read %s: %w", key, err)
	}
	return live, nil
}

// Try implements plan.Cluster.
func (w *writer) Try(ctx context.Context, step plan.Step) error {
	for _, obj := range step.Trials() {
		body, err := json.Marshal(obj.Object)
		if err == nil {
			create := w.p.objects.Post().Param("dryRun", metav1.DryRunAll).Param("fieldManager", w.p.install.Name).Body(body)
			_, err = w.send(ctx, create, step.Key, false)
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("cannot create %s anew: %w", step.Key, nameMissingBind(obj, withoutSecrets(step, err)))
		}
	}
	// A dry run allocates no address, so it cannot tell that one is taken.
	address, _, _ := unstructured.NestedString(step.Object.Object, "spec", "clusterIP")
	if step.Kind != manifest.Service || address == "" || address == corev1.ClusterIPNone {
		return nil
	}
	services, err := w.p.core.Services("").List(ctx, metav1.ListOptions{FieldSelector: "spec.clusterIP=" + address})
	if err == nil && slices.ContainsFunc(services.Items, func(s corev1.Service) bool { return s.UID != step.Live.UID }) {
		return fmt.Errorf("another Service has the clusterIP %s", address)
	}
	return err
}

// Admit implements plan.Cluster.
func (w *writer) Admit(ctx context.Context, ready []plan.Step, later int) ([]plan.Step, plan.Hold, error) {
	return w.p.gate.admit(ctx, w, ready, later)
}

// Do implements plan.Cluster.
func (w *writer) Do(ctx context.Context, step plan.Step) (live *plan.Live, err error) {
	at, what := target{w.of.Name, step.Key}, write{deletes: step.Deletes()}
	if step.Want != nil {
		what.Fingerprint = step.Want.Fingerprint
	}
	if w.p.pacer.Delay(at, what, time.Now()) > 0 {
		return nil, fmt.Errorf("%s is changed as fast as it is repaired, so repairs have slowed down; look in its managedFields for the other writer, "+
			"which may be another process named %s with another config", step.Key, w.p.install.Name)
	}
	if err := w.mayWrite(ctx); err != nil {
		return nil, err
	}
	log := w.p.log.WithValues("tenant", w.of.Name, "object", step.Key.String(), "reason", step.Reason)
	switch step.Op {
	case plan.Create, plan.Update:
		if live, err = w.apply(ctx, step); err != nil {
			if apierrors.IsForbidden(err) && slices.Contains(step.Fields, "aggregationRule") {
				err = fmt.Errorf("changing or removing an aggregationRule needs the right to escalate clusterroles: %w", err)
			}
			return nil, fmt.Errorf("cannot apply %s: %w", step.Key, nameMissingBind(step.Object, withoutSecrets(step, err)))
		}
		log.V(1).Info("Applied", "fields", step.Fields)
	case plan.Release:
		if live, err = w.release(ctx, step); err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("cannot release %s: %w", step.Key, withoutSecrets(step, err))
		}
		log.Info("Released")
	case plan.Delete, plan.Recreate:
		if live, err = w.delete(ctx, step); err != nil {
			return nil, fmt.Errorf("cannot delete %s: %w", step.Key, withoutSecrets(step, err))
		}
		log.Info("Deleted")
	}
	w.p.pacer.Wrote(at, what, time.Now())
	w.note(step, live)
	return live, nil
}

func (w *writer) note(step plan.Step, live *plan.Live) {
	switch k := w.p.kinds.get(step.Key); {
	case k == nil:
	case live == nil:
		k.view.forget(step.Live)
	case step.Settles():
		k.view.learn(live.Settled(step.Want.Fingerprint))
	default:
		k.view.learn(live)
	}
}

// mayWrite makes sure that no newer config has taken over. The objects of a new tenant
// undo nobody's work, so a recent answer will do for them.
func (w *writer) mayWrite(ctx context.Context) error {
	if !w.current {
		w.p.record.refresh(ctx, w.joining)
		w.current = true
	}
	if err := w.p.record.standing(); err != nil || w.confirm == nil {
		return err
	}
	return w.confirm(ctx)
}

// apply writes over exactly the version that was judged, or over nothing.
func (w *writer) apply(ctx context.Context, step plan.Step) (live *plan.Live, err error) {
	base := step.Live
	if step.Seize != nil {
		if base, err = w.setOwners(ctx, base, step.Seize); err != nil {
			return nil, err
		}
	}
	live, err = w.applyOver(ctx, base, step)
	if code := client.Code(err); base == nil || code != http.StatusInternalServerError && code != http.StatusBadRequest {
		return live, err
	}
	// The server cannot merge while managedFields names a version that the kind has lost.
	entries, gvk := base.ManagedFields(), step.Want.Template.GVK
	if !slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return e.APIVersion != gvk.GroupVersion().String() }) {
		return nil, err
	}
	versions, askErr := w.p.kinds.get(step.Key).versions(ctx)
	lost := false
	for i, entry := range entries {
		if _, version, _ := strings.Cut(entry.APIVersion, "/"); len(versions) > 0 && !slices.Contains(versions, version) {
			entries[i].APIVersion, lost = gvk.GroupVersion().String(), true
		}
	}
	if !lost {
		return nil, errors.Join(err, askErr)
	}
	if base, err = w.setOwners(ctx, base, entries); err != nil {
		return nil, err
	}
	return w.applyOver(ctx, base, step)
}

func (w *writer) applyOver(ctx context.Context, base *plan.Live, step plan.Step, dryRun ...string) (*plan.Live, error) {
	obj := step.Object.DeepCopy()
	obj.SetResourceVersion(absent)
	if base != nil {
		obj.SetUID(base.UID)
		obj.SetResourceVersion(base.ResourceVersion)
	}
	body, err := json.Marshal(obj.Object)
	if err != nil {
		return nil, err
	}
	return w.patch(ctx, step.Key, types.ApplyYAMLPatchType, body, dryRun...)
}

func (w *writer) release(ctx context.Context, step plan.Step) (*plan.Live, error) {
	k := w.p.kinds.get(step.Key)
	if step.Object == nil || k == nil {
		return w.patch(ctx, step.Key, types.MergePatchType, step.MergePatch)
	}
	resource, _ := k.located()
	step.Object.SetAPIVersion(resource.GroupVersion().String())
	return w.applyOver(ctx, step.Live, step)
}

func (w *writer) setOwners(ctx context.Context, live *plan.Live, entries []metav1.ManagedFieldsEntry) (*plan.Live, error) {
	body, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {UID: live.UID, ResourceVersion: live.ResourceVersion, ManagedFields: entries}})
	if err != nil {
		return nil, err
	}
	return w.patch(ctx, live.Key, types.MergePatchType, body)
}

// delete removes exactly the version that was judged. It returns the object if finalizers keep it.
func (w *writer) delete(ctx context.Context, step plan.Step) (*plan.Live, error) {
	// A delete that is refused for hours must neither use up the budget, nor slip past it in the end.
	var dryRun []string
	if w.p.gate.lapsed(step.Live.UID) {
		dryRun = []string{metav1.DryRunAll}
	}
	body, err := json.Marshal(metav1.DeleteOptions{
		DryRun:            dryRun,
		TypeMeta:          metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"},
		Preconditions:     &metav1.Preconditions{UID: &step.Live.UID, ResourceVersion: &step.Live.ResourceVersion},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if err != nil {
		return nil, err
	}
	live, err := w.exchange(ctx, w.p.objects.Delete().Body(body), step.Key)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	w.p.gate.spent(step.Live.UID)
	if dryRun != nil {
		return nil, apierrors.NewConflict(schema.GroupResource{}, step.Name, errors.New("it must pass the gate again"))
	}
	if live == nil || !live.Deleting() || !live.Finalizers {
		return nil, nil
	}
	return live, nil
}

// nameMissingBind puts the one right that would do in place of the server's list of every rule of a bound role.
func nameMissingBind(want *unstructured.Unstructured, err error) error {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	role, binds, _ := unstructured.NestedStringMap(want.Object, "roleRef")
	if !ok || !binds || !apierrors.IsForbidden(err) {
		return err
	}
	short := *refusal
	if short.ErrStatus.Message, _, ok = strings.Cut(refusal.ErrStatus.Message, ":\n"); !ok {
		return err
	}
	return fmt.Errorf("it needs the right to bind %s %s: %w", role["kind"], role["name"], &short)
}
