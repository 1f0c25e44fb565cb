// Package record keeps a policy.Record in a ConfigMap: its latest state, and a change to it.
package record

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

const (
	// Patience is how many faults in a row are sat out before one counts as lasting.
	Patience = 3
	// conflicts bounds the rounds of read and conditional write in one change.
	conflicts = 16
	timeout   = 30 * time.Second
)

// A Keeper has one install's record. Latest may be called at any time, and the other methods by one goroutine at a time.
type Keeper struct {
	// Optional is for an install that provisions nothing, which is not asked to have a record or the rights to one.
	Optional bool
	// Pretend keeps every change in memory.
	Pretend bool
	// Failures counts the changes that have failed in a row.
	Failures int
	// Refusal is why the last change was not stored.
	Refusal error

	client             typedcorev1.ConfigMapInterface
	namespace, install string
	log                logr.Logger
	latest             atomic.Pointer[policy.Record]
	version            string // of the ConfigMap that latest came from
	reported           string
}

// New returns a keeper that has read nothing yet.
func New(core typedcorev1.ConfigMapsGetter, namespace, install string, log logr.Logger) *Keeper {
	k := &Keeper{client: core.ConfigMaps(namespace), namespace: namespace, install: install, log: log}
	k.latest.Store(&policy.Record{Missing: true})
	return k
}

func (k *Keeper) String() string { return k.namespace + "/" + manifest.RecordName(k.install) }

// Latest returns the record as last read or written. It is replaced, never changed.
func (k *Keeper) Latest() *policy.Record { return k.latest.Load() }

// IsRefusal tells an answer that waiting will not change from a passing fault.
func IsRefusal(err error) bool {
	switch code := client.Code(err); code {
	case http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return false
	default:
		return code/100 == 4 || errors.Is(err, policy.ErrNotARecord)
	}
}

func raced(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// Change reads the record, lets edit change it and stores it. edit may be called several times, and the last
// call counts. If the server will not have the result, the process goes on with a volatile one, which allows fewer deletes.
func (k *Keeper) Change(ctx context.Context, edit func(context.Context, *policy.Record) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := k.round(limited, edit)
	for n := 1; n < conflicts && raced(err); n++ {
		err = k.round(limited, edit)
	}
	if err == nil {
		return nil
	}
	if ctx.Err() == nil {
		if k.Failures++; k.Failures >= Patience {
			k.report(err)
		}
	}
	return fmt.Errorf("cannot keep the record in ConfigMap %s: %w", k, err)
}

func (k *Keeper) round(ctx context.Context, edit func(context.Context, *policy.Record) error) error {
	stored, base, refusal := k.Read(ctx)
	if refusal != nil && !IsRefusal(refusal) {
		return refusal
	}
	var next *policy.Record
	draft := func() error {
		next = base.Clone()
		next.Volatile, next.Broken = refusal != nil && !k.Pretend, errors.Is(refusal, policy.ErrNotARecord)
		next.Missing = next.Missing && refusal == nil
		return edit(ctx, next)
	}
	if err := draft(); err != nil {
		return err
	}
	unneeded := k.Optional && len(next.Kinds)+len(next.Patched) == 0
	switch {
	case refusal != nil, k.Pretend:
	case unneeded && stored.UID == "":
		next.Volatile = true
	default:
		if refusal = k.write(ctx, stored, next); refusal == nil {
			break
		}
		if !IsRefusal(refusal) && (k.Failures+1 < Patience || raced(refusal) || ctx.Err() != nil) {
			return refusal
		}
		if err := draft(); err != nil {
			return err
		}
	}
	if k.Refusal = refusal; refusal == nil {
		k.Failures, k.reported = 0, ""
	} else if !unneeded {
		k.report(refusal)
	}
	next.Missing, k.version = base.Missing && next.Volatile, stored.ResourceVersion
	k.latest.Store(next)
	return nil
}

// Read returns the ConfigMap, which has no UID if it is missing or cannot be used, and the record to go on from.
func (k *Keeper) Read(ctx context.Context) (*corev1.ConfigMap, *policy.Record, error) {
	none := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: manifest.RecordName(k.install)}}
	if latest := k.Latest(); k.Pretend && latest.Generation > 0 {
		return none, latest, nil
	}
	stored, err := k.client.Get(ctx, none.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return none, k.Latest(), nil
	case err != nil:
		return none, k.Latest(), err
	case stored.ResourceVersion == k.version:
		return stored, k.Latest(), nil // with whatever could not be stored
	}
	r, err := policy.ParseRecord(stored.Data)
	if err != nil {
		return none, k.Latest(), err
	}
	if r.Missing && stored.Labels[policy.RecordLabel] == "" { // the first release wrote neither a state nor the label
		r.Missing, r.NeverAdopted = false, true
	}
	return stored, r, nil
}

// write leaves stored as the server then has it.
func (k *Keeper) write(ctx context.Context, stored *corev1.ConfigMap, next *policy.Record) (err error) {
	update := stored.DeepCopy()
	if update.Data == nil {
		update.Data = map[string]string{}
	}
	next.Store(update.Data)
	metav1.SetMetaDataLabel(&update.ObjectMeta, policy.RecordLabel, k.install)
	switch {
	case maps.Equal(update.Data, stored.Data):
	case stored.UID == "":
		update, err = k.client.Create(ctx, update, metav1.CreateOptions{FieldManager: k.install})
	default:
		update, err = k.client.Update(ctx, update, metav1.UpdateOptions{FieldManager: k.install})
	}
	if err == nil {
		*stored = *update
	}
	return err
}

// Delete removes the ConfigMap.
func (k *Keeper) Delete(ctx context.Context) error {
	if err := k.client.Delete(ctx, manifest.RecordName(k.install), metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot delete ConfigMap %s: %w", k, err)
	}
	return nil
}

func (k *Keeper) report(err error) {
	if err.Error() != k.reported {
		k.reported = err.Error()
		k.log.Error(err, "Cannot keep the record; without it a kind that leaves the config is not pruned, and deletes cannot be counted or approved", "configMap", k.String())
	}
}
