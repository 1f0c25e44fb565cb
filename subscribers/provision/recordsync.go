package provision

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// isRefusal tells an answer that waiting will not change from a passing fault.
func isRefusal(err error) bool {
	switch code := client.Code(err); code {
	case http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return false
	default:
		return code/100 == 4 || errors.Is(err, plan.ErrNotARecord)
	}
}

// sync reads the record, changes it and stores it. If the server will not have it, the process
// goes on with a volatile one, which allows fewer deletes.
func (r *record) sync(ctx context.Context, asks []ask) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var err error
	for range conflicts {
		if err = r.round(ctx, asks); !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			break
		}
	}
	if err == nil {
		return nil
	}
	r.failures++
	if r.failures >= patience && ctx.Err() == nil {
		r.report(err)
	}
	return fmt.Errorf("cannot keep the record in ConfigMap %s: %w", r, err)
}

func (r *record) round(ctx context.Context, asks []ask) error {
	began := time.Now()
	stored, base, refusal := r.read(ctx)
	if refusal != nil && !isRefusal(refusal) {
		return refusal
	}
	d, err := r.prepare(ctx, base, asks)
	if err != nil {
		return err
	}
	next, version := d.apply(refusal != nil), ""
	if refusal == nil {
		version, refusal = r.write(ctx, stored, next.record)
		lasting := r.failures+1 >= patience && !apierrors.IsConflict(refusal) && !apierrors.IsAlreadyExists(refusal)
		if refusal != nil && !isRefusal(refusal) && !lasting {
			return refusal
		}
		if refusal != nil {
			next = d.apply(true)
		}
	}
	if refusal == nil {
		r.claim, r.failures, r.reported = next.claim, 0, ""
	} else if !r.notNeeded() {
		r.report(refusal)
	}
	r.version = version
	r.publish(next, began)
	return nil
}

// read returns the ConfigMap, which has no UID if it is missing, and the record to go on from.
func (r *record) read(ctx context.Context) (*corev1.ConfigMap, *plan.Record, error) {
	stored, err := r.p.core.ConfigMaps(r.namespace).Get(ctx, r.name, metav1.GetOptions{})
	switch last := r.latest(); {
	case apierrors.IsNotFound(err):
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: r.name}}, last, nil
	case err != nil:
		return nil, last, err
	case stored.ResourceVersion == r.version:
		return stored, last, nil // with whatever could not be stored
	default:
		parsed, err := plan.ParseRecord(stored.Data)
		if err != nil {
			return nil, last, err
		}
		return stored, parsed, nil
	}
}

var errNotNeeded = fmt.Errorf("there is nothing to record: %w", plan.ErrNotARecord)

// write returns the version that the ConfigMap then has.
func (r *record) write(ctx context.Context, stored *corev1.ConfigMap, next *plan.Record) (version string, err error) {
	if stored.UID == "" && r.notNeeded() {
		return "", errNotNeeded
	}
	update := stored.DeepCopy()
	if update.Data == nil {
		update.Data = map[string]string{}
	}
	next.Store(update.Data)
	metav1.SetMetaDataLabel(&update.ObjectMeta, plan.RecordLabel, r.p.install.Name)
	switch client := r.p.core.ConfigMaps(r.namespace); {
	case maps.Equal(update.Data, stored.Data):
	case stored.UID == "":
		update, err = client.Create(ctx, update, metav1.CreateOptions{FieldManager: r.p.install.Name})
	default:
		update, err = client.Update(ctx, update, metav1.UpdateOptions{FieldManager: r.p.install.Name})
	}
	if err != nil {
		return stored.ResourceVersion, err
	}
	return update.ResourceVersion, nil
}

func (r *record) report(err error) {
	if err.Error() != r.reported {
		r.reported = err.Error()
		r.p.log.Error(err, "Cannot keep the record; without it a kind that leaves the config is not pruned, and deletes cannot be counted or approved",
			"configMap", r.String())
	}
}

// A draft is all that one sync wants changed.
type draft struct {
	r      *record
	base   *plan.Record
	asks   []ask
	census *plan.Census // set if this sync brings in another selector, or ends onLeave: keep
}

// A revision is a draft applied to the record.
type revision struct {
	record   *plan.Record
	claim    plan.Claim
	finished []*kind
}

func (r *record) prepare(ctx context.Context, base *plan.Record, asks []ask) (draft, error) {
	if o := r.p.manager.Options(); o.Selector != r.chosen {
		// Another selector is another config, and the newest.
		r.p.gate.Config = r.p.install.Config(o.Selector, o.Namespaces, r.p.gate.Config.MaxDeletes)
		r.chosen, r.claim = o.Selector, plan.Claim{}
	}
	d, config := draft{r: r, base: base, asks: asks}, r.p.gate.Config
	wins := r.claim.Wins(base, config, time.Now())
	if wins || base.Config == config {
		r.p.kinds.followRetired(base)
	}
	if !wins || config.Keep || base.Config.Tenants == config.Tenants && !base.Keeping {
		return d, nil
	}
	census, err := r.p.census(ctx, r.p.kinds.all(), func(err error) bool { return isRefusal(err) || r.failures+1 >= patience })
	d.census = &census
	return d, err
}

func (d draft) apply(volatile bool) revision {
	p, record := d.r.p, d.base.Clone()
	record.Volatile = volatile
	next := revision{record: record, claim: d.r.claim.Next(record, p.gate.Config, time.Now())}
	if next.claim.Superseded {
		return next
	}
	if d.census != nil {
		p.gate.Survey(record, *d.census)
	}
	next.finished = p.kinds.record(record)
	for _, a := range d.asks {
		if a.edit != nil {
			a.edit(record)
		}
	}
	return next
}

func (r *record) publish(next revision, readAt time.Time) {
	p, superseded := r.p, next.claim.Superseded
	r.mu.Lock()
	turned := superseded != r.superseded
	news := turned || !r.readAt.IsZero() && editionOf(next.record) != editionOf(r.last)
	r.last, r.readAt, r.superseded, r.selector = next.record, readAt, superseded, r.chosen
	r.mu.Unlock()

	// A replica that owns a shard has nobody to fight over its conditions.
	extend.Silence(p.manager, superseded && p.manager.Options().Coordination == nil)
	if turned && superseded {
		p.log.Error(r.standing(), "No longer provisioning")
	} else if turned {
		p.log.Info("Provisioning again, since no process with a newer config runs")
	}
	for _, k := range next.finished {
		p.kinds.drop(k)
	}
	if news {
		p.recheckAll()
	}
}
