package plan

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// An Oracle answers a preview's questions about one namespace, and writes nothing.
type Oracle interface {
	Read(context.Context, Key) (*Live, error)
	// Rehearse sends an update as a dry run, and Try a create. Either is Forbidden for a user who may only read.
	Rehearse(context.Context, Step) error
	Try(context.Context, Step) error
}

// A Forecast is a step that a run would take. Held is empty unless it would wait for approval.
type Forecast struct {
	Step
	Held Cause
}

// A Preview runs Settle against a cluster that only pretends, so that it lists what a run would do.
type Preview struct {
	gate   Gate
	record *Record
	now    time.Time
}

// NewPreview starts from the record as a process with the gate's config would leave it at its start.
func NewPreview(gate Gate, stored *Record, census Census, now time.Time) *Preview {
	record := stored.Clone()
	Claim{}.Next(record, gate.Config, now)
	gate.Survey(record, census)
	return &Preview{gate, record, now}
}

// Explain is Record.Explain.
func (p *Preview) Explain(cause Cause) string { return p.record.Explain(cause) }

// Of lists the steps for one namespace, and the problems that would stay. Namespaces draw on one budget.
func (p *Preview) Of(ctx context.Context, in *Input, oracle Oracle) ([]Forecast, []Problem) {
	in.Keep = in.Keep || in.Situation == Left && p.record.Keeping
	in.Since, in.Now = p.now, p.now
	r := &rehearsal{Oracle: oracle, Preview: p, in: in, held: map[Key]Cause{}}
	problems := Settle(ctx, in, r).Problems
	return r.steps, problems
}

// A rehearsal is the Cluster of one namespace's preview.
type rehearsal struct {
	Oracle
	*Preview
	in    *Input
	held  map[Key]Cause
	steps []Forecast
}

// Admit lets everything through, so that the steps behind a held one are listed too.
func (r *rehearsal) Admit(_ context.Context, ready []Step, later int) ([]Step, Hold, error) {
	granted, hold := r.gate.Admit(r.record, Request{Namespace: r.in.Tenant, Ready: len(ready), Later: later, Unseen: r.in.Situation == Left}, r.now)
	for _, step := range ready[granted:] {
		r.held[step.Key] = hold.Cause
	}
	return ready, Hold{}, nil
}

func (r *rehearsal) Try(ctx context.Context, step Step) error {
	if err := r.Oracle.Try(ctx, step); !apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

func (r *rehearsal) Do(ctx context.Context, step Step) (*Live, error) {
	if step.Op == Update && !step.Patch {
		if err := r.refusal(ctx, step); err != nil {
			return nil, err
		}
	}
	if !slices.ContainsFunc(r.steps, func(f Forecast) bool { return f.Key == step.Key && f.Op == Recreate }) {
		r.steps = append(r.steps, Forecast{step, r.held[step.Key]})
	}
	if step.Op != Create && step.Op != Update {
		return nil, nil
	}
	return &Live{Key: step.Key, Tenant: r.in.Tenant, UID: "pretended", Ours: true, Labelled: true, settled: step.Want.Fingerprint}, nil
}

// refusal asks the server only if the update may touch an immutable field. If it may not be
// asked, the answer is what is known of the kind.
func (r *rehearsal) refusal(ctx context.Context, step Step) error {
	known, tabled := immutable[step.Kind]
	if step.Kind == manifest.Secret || step.Kind == manifest.ConfigMap {
		if sealed, _ := step.Live.Body().Object["immutable"].(bool); !sealed {
			known = []string{"type"}
		}
	}
	var faults field.ErrorList
	for _, path := range step.Fields {
		if slices.ContainsFunc(known, func(name string) bool { return manifest.Within(path, name) }) {
			faults = append(faults, field.Invalid(field.NewPath(path), field.OmitValueType{}, "field is immutable"))
		}
	}
	if len(faults) == 0 && (tabled || step.cleared) {
		return nil
	}
	// A dry run cannot follow another, so it keeps the fields that are to be seized. What is known of the kind is then surer.
	if step.Seize == nil || !tabled {
		if err := r.Rehearse(ctx, step); !apierrors.IsForbidden(err) {
			return err
		}
	}
	if len(faults) == 0 {
		return nil
	}
	return apierrors.NewInvalid(step.Kind, step.Name, faults)
}
