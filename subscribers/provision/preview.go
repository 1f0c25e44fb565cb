package provision

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/extend"
	"github.com/tenantry/tenantry/internal/provisioning/apply"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// A Report is what a run would do, or what an uninstall has done. It holds no value of a Secret.
type Report struct {
	Tenants  int       `json:"tenants"`
	Changes  []Change  `json:"changes"`
	Problems []Problem `json:"problems"`
	// Winners has, for each namespace that was asked about by name, the manifest that each object follows.
	Winners []Object `json:"winners,omitempty"`
	// Fates has, for the same namespaces, what a leave would do to each of those objects that exists.
	Fates    []Fate   `json:"fates,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// DeletedRecord is the namespace and name of the record, if an uninstall has deleted one.
	DeletedRecord string `json:"deletedRecord,omitempty"`
}

// An Object is one object of one namespace.
type Object struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"` // empty if the whole kind is meant
	// Manifest is an index into Options.Objects, or -1 if no manifest wants the object.
	Manifest int `json:"manifest"`
}

// A Change is one step.
type Change struct {
	Object
	Op     string   `json:"op"` // create, update, recreate, delete or release
	Reason string   `json:"reason"`
	Fields []string `json:"fields,omitempty"` // a list is named as a whole
	// Values are the changes in those fields. An object that is created or deleted has none.
	Values []Value `json:"values,omitempty"`
	// Held says why the step would wait for approval, if it would.
	Held string `json:"held,omitempty"`
}

// A Value is one value that a step changes.
type Value struct {
	Path string `json:"path"` // such as spec.ports[0].port
	// Old is missing for what is added, and New for what is removed.
	Old json.RawMessage `json:"old,omitempty"`
	New json.RawMessage `json:"new,omitempty"`
	// Hidden means that the value may be secret. The string "(hidden)" stands in for it.
	Hidden bool `json:"hidden,omitempty"`
}

// A Fate is what would become of an object if its tenant left now.
type Fate struct {
	Object
	OnLeave string `json:"onLeave"` // deleted, released, our keys go, put back or stays
	Why     string `json:"why,omitempty"`
}

// A Problem is a difference that no step can mend.
type Problem struct {
	Object
	Message string `json:"message"`
}

// Preview returns what a process with these options would do if it started now, in the named
// namespaces or else in all. It uses the planner that the process does, and writes nothing.
//
// It needs only the rights to read. With the rights to write it also sends dry runs, one for
// each group of equal writes, to learn what the server would make of them.
func Preview(ctx context.Context, config *rest.Config, manager tenantry.Options, opts Options, namespaces ...string) (*Report, error) {
	return look(ctx, config, manager, opts, nil, func(s *apply.Snapshot, report *Report) (results []apply.Result, err error) {
		if s.Unread != nil {
			report.Warnings = []string{"kinds that have left the config and earlier holds are missed: " + s.Unread.Error()}
		}
		results, err = s.Preview(ctx, namespaces...)
		for _, r := range results {
			if len(namespaces) > 0 && r.In.Situation == plan.Staying {
				report.addWanted(r.In)
			}
		}
		return results, err
	})
}

// Uninstall takes our marks off every object, and then deletes the record. The objects stay, and
// so do the fields that were patched, unless deleteObjects is set. Even then, storage, what was
// adopted and what was to be kept stay. It fails if a process of this install still runs.
//
// If the report has problems, the record stays, and another call goes on from there.
func Uninstall(ctx context.Context, config *rest.Config, manager tenantry.Options, opts Options, deleteObjects bool) (*Report, error) {
	// Storage is never in the record, and keeps its marks when it leaves the config.
	storage := []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), corev1.SchemeGroupVersion.WithKind("PersistentVolume"), manifest.Definition.WithVersion("v1"),
	}
	return look(ctx, config, manager, opts, storage, func(s *apply.Snapshot, report *Report) (results []apply.Result, err error) {
		results, report.DeletedRecord, err = s.Uninstall(ctx, deleteObjects)
		return results, err
	})
}

// look reads the cluster through a manager that never runs, and reports what work makes of it.
func look(ctx context.Context, config *rest.Config, manager tenantry.Options, opts Options, also []schema.GroupVersionKind,
	work func(*apply.Snapshot, *Report) ([]apply.Result, error),
) (*Report, error) {
	manager.Registerer = nil
	mgr, err := tenantry.New(config, manager)
	if err != nil {
		return nil, err
	}
	defer extend.Feeds(mgr).Client.Close()
	c, err := configure(mgr, opts, mgr.Options().Selector, mgr.Options().Namespaces)
	if err != nil {
		return nil, err
	}
	s, err := apply.Look(ctx, c, also...)
	if err != nil {
		return nil, err
	}
	report := &Report{Tenants: s.Tenants, Changes: []Change{}, Problems: []Problem{}}
	results, err := work(s, report)
	if err != nil && results == nil {
		return nil, err
	}
	for _, r := range results {
		for _, step := range r.Steps {
			report.Changes = append(report.Changes, changeOf(r, step))
		}
		for _, problem := range r.Problems {
			report.Problems = append(report.Problems, Problem{objectOf(r.In, problem.Key), problem.Err.Error()})
		}
	}
	return report, err
}

func (r *Report) addWanted(in *plan.Input) {
	for _, want := range in.Want {
		o := objectOf(in, want.Key)
		r.Winners = append(r.Winners, o)
		if live := in.Have[want.Key]; live != nil {
			fate, why := in.Fate(live)
			r.Fates = append(r.Fates, Fate{o, fate, why})
		}
	}
}

func changeOf(r apply.Result, step plan.Step) Change {
	c := Change{Object: objectOf(r.In, step.Key), Op: string(step.Op), Reason: step.Reason, Held: r.Held[step.Key]}
	for _, change := range r.Values[step.Key] {
		if step.Op == plan.Release && change.Path == "metadata.annotations."+manifest.KeepAnnotation { // it goes with our marks
			continue
		}
		v := Value{Path: change.Path, Hidden: mayBeSecret(step.Kind, change.Path)}
		show := func(value string) json.RawMessage {
			if value == "" {
				return nil
			} else if v.Hidden {
				value = `"(hidden)"`
			}
			return json.RawMessage(value)
		}
		v.Old, v.New = show(change.Old), show(change.New)
		c.Fields, c.Values = append(c.Fields, change.Field), append(c.Values, v)
	}
	if c.Fields = slices.Compact(c.Fields); c.Fields == nil && step.Repairs { // only our marks are put back
		c.Fields = step.Fields
	}
	return c
}

// mayBeSecret covers every annotation of a Secret, since tools keep copies and checksums of its data there.
func mayBeSecret(kind schema.GroupKind, path string) bool {
	public := []string{"type", "immutable", "metadata.labels", "metadata.finalizers", "metadata.annotations." + manifest.KeepAnnotation}
	return path == "metadata.annotations."+corev1.LastAppliedConfigAnnotation ||
		kind == manifest.Secret && !manifest.Within(path, public...)
}

func objectOf(in *plan.Input, key plan.Key) Object {
	o := Object{Namespace: in.Tenant, Kind: key.Kind.Kind, Name: key.Name, Manifest: -1}
	if i := slices.IndexFunc(in.Want, func(want plan.Want) bool { return want.Key == key }); i >= 0 {
		o.Manifest = in.Want[i].Index
	}
	return o
}
