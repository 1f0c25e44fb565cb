package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/kube/delta"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// A pretender is a writer that stores nothing. It predicts each write, and has a dry run correct that for many tenants at once.
type pretender struct {
	*writer
	templates []manifest.Template
	listed    map[plan.Key]map[target]*plan.Live
	answers   map[string]outcome
	err       error // of a read, without which the preview would be a guess

	// These are of one tenant.
	stored, halfway map[plan.Key]*plan.Live // before any step, and after one that another may follow
	values          map[plan.Key][]delta.Change
}

// An outcome is what the server makes of a write, beside what was predicted.
type outcome struct {
	guess, values []delta.Change
	err           error
}

// read lists a name in all namespaces at once, so that a new manifest costs one request.
func (p *pretender) read(ctx context.Context, key plan.Key) (live *plan.Live, err error) {
	if p.halfway[key] != nil {
		return p.halfway[key], nil
	}
	defer func() { p.err = cmp.Or(p.err, err) }()
	k := p.inventory.Kind(key)
	if k == nil || k.Resource().Namespaced && !slices.ContainsFunc(p.templates, func(t manifest.Template) bool { return t.Name == key.Name }) {
		return p.writer.read(ctx, key)
	}
	group, at, query := key, target{p.tenant, key}, feed.Query{Resource: k.Resource(), Fields: fields.OneTermEqualSelector("metadata.name", key.Name).String()}
	if !query.Resource.Namespaced {
		group.Name, at.tenant, query.Fields = "", "", ""
	}
	if p.listed[group] == nil {
		all, err := feed.Collect(ctx, p.server, query, k.Observe)
		if err != nil {
			return nil, err
		}
		p.listed[group] = map[target]*plan.Live{}
		for _, live := range all {
			place := target{Key: live.Key}
			if live.Namespaced {
				place.tenant = live.Tenant
			}
			p.listed[group][place] = live
		}
	}
	return p.listed[group][at], nil
}

func (p *pretender) try(ctx context.Context, step plan.Step) error {
	_, err := p.once("try", step, nil, step.Object, func() (*plan.Live, error) { return nil, p.writer.try(ctx, step) })
	if unjudged(err) {
		return nil
	}
	return err
}

func (p *pretender) do(ctx context.Context, step plan.Step) (*plan.Live, error) {
	if _, seen := p.stored[step.Key]; !seen || p.halfway[step.Key] == nil && step.Live != nil {
		p.stored[step.Key] = step.Live
	}
	switch stored := p.stored[step.Key]; {
	case step.Op == plan.Delete, step.Op == plan.Recreate:
		return nil, nil
	case step.Primes:
		return p.change(ctx, priming(step), stored)
	case stored == nil:
		_, err := p.once(fmt.Sprint("create ", step.Post), step, nil, step.Object, func() (*plan.Live, error) { return p.apply(ctx, nil, step, metav1.DryRunAll) })
		if invalid(step, err) {
			return nil, fmt.Errorf("cannot create %s: %w", step.Key, err)
		}
		return step.Pretend(p.tenant), nil
	default:
		return p.change(ctx, step, stored)
	}
}

// change pretends a step for an object that is stored. If the server may not be asked, what is known of the kind decides.
func (p *pretender) change(ctx context.Context, step plan.Step, stored *plan.Live) (*plan.Live, error) {
	manager := plan.MarksOf(p.install, step.Patch).Manager
	after, err := delta.Predict(step.Base(manager), step.MergePatch, step.Object, manager)
	if err != nil {
		return nil, fmt.Errorf("cannot %s %s: %w", step.Op, step.Key, err)
	}
	before := stored.Body()
	before.SetGroupVersionKind(after.GroupVersionKind()) // the items of a list lack it
	sure, refusal := step.Foresee()
	values := delta.Between(plan.Content(delta.Stored(before)), plan.Content(after))
	if step.Op == plan.Update && (!sure || refusal == nil) || len(step.Reverts) > 0 {
		values, err = p.once("update", step, before, after, func() (*plan.Live, error) {
			if step.MergePatch == nil && step.Live == stored {
				return p.apply(ctx, stored, step, metav1.DryRunAll)
			}
			// A dry run cannot follow another, so this one has the result of them all.
			return p.patch(ctx, step.Key, types.MergePatchType, manager, delta.Patch(before, after), metav1.DryRunAll)
		})
		if invalid(step, err) || !sure && !unjudged(err) {
			refusal = err
		}
	}
	if refusal != nil {
		return nil, fmt.Errorf("cannot %s %s: %w", step.Op, step.Key, refusal)
	}
	if p.values[step.Key] = values; step.Op == plan.Create || step.Settles() {
		return step.Pretend(p.tenant), nil
	}
	raw, _ := json.Marshal(after.Object) // it came from JSON
	p.halfway[step.Key], err = plan.Observe(p.install, step.Key, raw)
	return p.halfway[step.Key], err
}

// unjudged reports whether a dry run has failed for lack of a right, or of an object that the run may create first, or over an edit since the list.
func unjudged(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsConflict(err)
}

// invalid reports whether the server's own validation has refused a write. What admission says may depend on the steps before.
func invalid(step plan.Step, err error) bool {
	return len(plan.Refused(step.Key, err)) > 0 ||
		err != nil && !strings.HasPrefix(err.Error(), "admission webhook") && (apierrors.IsBadRequest(err) || strings.HasPrefix(err.Error(), "failed to create typed patch object"))
}

// once returns the changes from before to after, as a dry run corrects them. Tenants whose changes differ only by their names share
// one. If its answer is not the one predicted, their objects must be alike in all else too.
func (p *pretender) once(verb string, step plan.Step, before, after *unstructured.Unstructured, ask func() (*plan.Live, error)) ([]delta.Change, error) {
	before = cmp.Or(before, &unstructured.Unstructured{})
	old := plan.Content(delta.Stored(before))
	guess, others := delta.Between(old, plan.Content(after)), ""
	for _, entry := range before.GetManagedFields() {
		if entry.Manager != p.install && entry.Subresource == "" && entry.FieldsV1 != nil {
			others += string(entry.FieldsV1.GetRawBytes())
		}
	}
	alike := strings.ReplaceAll(fmt.Sprintf("%s %s %q %s", verb, step.Key, guess, others), p.tenant, manifest.Variable)
	same := alike + strings.ReplaceAll(fmt.Sprint(old), p.tenant, manifest.Variable)
	for _, group := range []string{same, alike} {
		if a, asked := p.answers[group]; asked {
			return delta.Corrected(guess, a.guess, a.values), a.err
		}
	}
	result, err := ask()
	a := outcome{guess, guess, explained(step, err)}
	if result != nil && before.Object != nil {
		a.values = delta.Between(plan.Content(before), plan.Content(result.Body()))
	}
	news := slices.DeleteFunc(slices.Clone(a.values), func(c delta.Change) bool { return slices.Contains(guess, c) })
	switch {
	case apierrors.IsConflict(err):
	case unjudged(err), err == nil && slices.Equal(a.values, guess):
		p.answers[alike] = a
	case !strings.Contains(fmt.Sprint(news, err), p.tenant):
		p.answers[same] = a
	}
	return a.values, a.err
}
