package provision

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/tenantry/tenantry/internal/manifest"
)

const (
	// absent is a resourceVersion that no object has. The server ignores it when an apply
	// creates, and answers Conflict otherwise, which makes the apply a create-only write.
	absent = "1"
	// attempts bounds the rounds of read and conditional write before a call gives way.
	attempts = 4
)

var errContended = errors.New("it changed during every attempt to write it")

// immutable matches the ways in which built-in kinds and CRDs refuse to change a field.
var immutable = regexp.MustCompile(`(?i)immutable|(can ?not|may not) (be )?(change|update)|updates .*(are forbidden|may not)`)

func (k *kind) client(tenant string) dynamic.ResourceInterface {
	resource := k.located()
	if !resource.Namespaced {
		tenant = ""
	}
	return k.p.objects.Resource(resource.GroupVersionResource).Namespace(tenant)
}

// fetch reads an object from the server. It returns nil if there is none.
func (r ref) fetch(ctx context.Context, tenant string) (*summary, error) {
	live, err := r.kind.client(tenant).Get(ctx, r.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", r, err)
	}
	s := r.kind.summarize(live)
	return &s, nil
}

// apply writes want over exactly the version that was judged ours, or over nothing if current is nil.
func (r ref) apply(ctx context.Context, tenant string, want *unstructured.Unstructured, current *summary) (types.UID, error) {
	want = want.DeepCopy()
	want.SetResourceVersion(absent)
	if current != nil {
		want.SetUID(current.uid)
		want.SetResourceVersion(current.resourceVersion)
	}
	applied, err := r.kind.client(tenant).Apply(ctx, r.name, want, metav1.ApplyOptions{FieldManager: r.kind.p.host.Name, Force: true})
	if err != nil {
		return "", fmt.Errorf("cannot apply %s: %w", r, nameMissingBind(want, err))
	}
	r.kind.p.log.V(1).Info("applied", "tenant", tenant, "object", r.String())
	return applied.GetUID(), nil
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

// makeRoom deletes an object whose immutable field must change, but only once the
// server has shown that it would accept the replacement.
func (r ref) makeRoom(ctx context.Context, tenant string, want *unstructured.Unstructured, current summary, refusal error) error {
	if manifest.HoldsData(r.kind.gvk.GroupKind()) {
		return fmt.Errorf("%w; storage is never deleted, so restore the config or replace it by hand", refusal)
	}
	_, err := r.kind.client(tenant).Create(ctx, want, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldManager: r.kind.p.host.Name})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("cannot recreate %s to change an immutable field: %w", r, err)
	}
	return r.delete(ctx, tenant, current)
}

// delete removes exactly the version that was judged ours.
func (r ref) delete(ctx context.Context, tenant string, current summary) error {
	err := r.kind.client(tenant).Delete(ctx, r.name, metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: &current.uid, ResourceVersion: &current.resourceVersion},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot delete %s: %w", r, err)
	}
	r.kind.forget(tenant, r.name, current.uid)
	r.kind.p.log.V(1).Info("deleted", "tenant", tenant, "object", r.String())
	return nil
}

// discard deletes an object if it is ours and this tenant's. current is nil if the view
// does not show it, which proves nothing: the view lags, and misses stripped objects.
func (r ref) discard(ctx context.Context, tenant string, current *summary, known types.UID) (err error) {
	if manifest.HoldsData(r.kind.gvk.GroupKind()) {
		return nil
	}
	for range attempts {
		if current == nil {
			if current, err = r.fetch(ctx, tenant); current == nil {
				return err
			}
		}
		if current.deleting || !current.belongsTo(tenant, known) {
			return nil
		}
		if err := r.delete(ctx, tenant, *current); !apierrors.IsConflict(err) {
			return err
		}
		current = nil
	}
	return fmt.Errorf("cannot delete %s: %w", r, errContended)
}

// belongsTo also goes by a UID known to be ours, since stripping every field that
// we applied erases our field manager too.
func (s summary) belongsTo(tenant string, known types.UID) bool {
	return s.uid == known || s.ours && (s.tenant == tenant || s.tenant == "")
}
