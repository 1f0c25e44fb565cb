package provision

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// absent is a resourceVersion that no object has. The server ignores it when an apply
// creates, and answers Conflict otherwise, which makes the apply a create-only write.
const absent = "1"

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
	var raw []byte
	err := w.patiently(ctx, key, func(ctx context.Context) error {
		result := r.AbsPath(path...).Do(ctx)
		raw, _ = result.Raw()
		return result.Error()
	})
	return raw, err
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
