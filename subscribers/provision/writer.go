package provision

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// A writer sends every request about the objects of one namespace, for one call of plan.Settle.
type writer struct {
	p  *provisioner
	of plan.Tenant
	// confirm, if set, fails if the namespace turns out to be a tenant. It is asked before each write.
	confirm func(context.Context) error
	unseen  bool // the namespace left while no process watched
	joining bool // it has no objects yet
	current bool // the record has shown our config to be the newest

	lenient bool // it tries a trouble again
	sent    int  // requests
	hung    map[schema.GroupKind]bool
	yield   func() // nil outside a tenant's call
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
	log := w.p.log.WithValues("tenant", w.of.Name, "object", step.String(), "reason", step.Reason)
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

// mayWrite makes sure that no newer config has taken over. A recent answer will do for a
// new tenant, whose objects undo nobody's work, and for a retry, which must stay cheap.
func (w *writer) mayWrite(ctx context.Context) error {
	if !w.current {
		w.p.record.refresh(ctx, w.joining || w.lenient)
		w.current = true
	}
	if err := w.p.record.standing(); err != nil || w.confirm == nil {
		return err
	}
	return w.confirm(ctx)
}
