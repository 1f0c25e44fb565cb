package provision

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// A Report is what a run would do, or what an uninstall has done. It holds no value of any object.
type Report struct {
	Tenants  int       `json:"tenants"`
	Changes  []Change  `json:"changes"`
	Problems []Problem `json:"problems"`
	// Winners has, for each namespace that was asked about by name, the manifest that each object follows.
	Winners  []Object `json:"winners,omitempty"`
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
	Fields []string `json:"fields,omitempty"`
	// Held says why the step would wait for approval, if it would.
	Held string `json:"held,omitempty"`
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
// each group of equal updates, to learn whether the server would refuse them.
func Preview(ctx context.Context, config *rest.Config, manager tenantry.Options, opts Options, namespaces ...string) (*Report, error) {
	s, err := takeSnapshot(ctx, config, manager, opts, nil)
	if err != nil {
		return nil, err
	}
	defer s.close()
	if s.unread != nil {
		s.report.Warnings = append(s.report.Warnings, "kinds that have left the config and earlier holds are missed: "+s.unread.Error())
	}
	preview := plan.NewPreview(s.gate.Gate, s.stored, s.census(), time.Now())
	shared := &answers{byName: map[plan.Key]*store{}, rehearsed: map[string]error{}}
	for _, name := range s.namespaces() {
		if len(namespaces) > 0 && !slices.Contains(namespaces, name) {
			continue
		}
		in, w, blind := s.input(ctx, name)
		if in.Situation == plan.Staying {
			s.note(in, blind)
		}
		steps, problems := preview.Of(ctx, in, &oracle{w, shared})
		for _, step := range steps {
			change := changeOf(in, step.Step)
			if step.Held != "" {
				change.Held = preview.Explain(step.Held)
			}
			s.report.Changes = append(s.report.Changes, change)
		}
		s.note(in, problems)
		for _, want := range in.Want {
			if len(namespaces) > 0 && in.Situation == plan.Staying {
				s.report.Winners = append(s.report.Winners, objectOf(in, want.Key))
			}
		}
		if err := cmp.Or(shared.err, ctx.Err()); err != nil {
			return nil, err
		}
	}
	return s.report, nil
}

func objectOf(in *plan.Input, key plan.Key) Object {
	o := Object{Namespace: in.Tenant, Kind: key.Kind.Kind, Name: key.Name, Manifest: -1}
	if i := slices.IndexFunc(in.Want, func(want plan.Want) bool { return want.Key == key }); i >= 0 {
		o.Manifest = in.Want[i].Index
	}
	return o
}

func changeOf(in *plan.Input, step plan.Step) Change {
	return Change{Object: objectOf(in, step.Key), Op: string(step.Op), Reason: step.Reason, Fields: step.Fields}
}

// answers are what the server has told one preview. They hold for many tenants.
type answers struct {
	byName    map[plan.Key]*store
	rehearsed map[string]error
	err       error // of a read, without which the preview would be a guess
}

// An oracle is the plan.Oracle of one namespace.
type oracle struct {
	*writer
	*answers
}

// Read lists a name in all namespaces at once, so that a new manifest costs one request.
func (o *oracle) Read(ctx context.Context, key plan.Key) (*plan.Live, error) {
	k := o.p.kinds.get(key)
	if k == nil {
		return nil, nil
	}
	resource, _ := k.located()
	named := slices.ContainsFunc(o.p.install.Templates, func(t manifest.Template) bool { return t.Name == key.Name })
	if resource.Namespaced && !named {
		live, err := o.writer.Read(ctx, key)
		o.fail(err)
		return live, err
	}
	group, query := key, feed.Query{Resource: resource, Fields: fields.OneTermEqualSelector("metadata.name", key.Name).String()}
	if !resource.Namespaced {
		group.Name, query.Fields = "", ""
	}
	if o.byName[group] == nil {
		found := newStore()
		err := o.p.list(ctx, query, func() { found = newStore() }, func(raw *wire.Object) error {
			live, err := k.observe(raw)
			if err == nil {
				found.put(live)
			}
			return err
		})
		o.fail(err)
		if err != nil {
			return nil, err
		}
		o.byName[group] = &found
	}
	if resource.Namespaced {
		return o.byName[group].find(o.of.Name, key.Name), nil
	}
	return o.byName[group].find("", key.Name), nil
}

func (a *answers) fail(err error) {
	if a.err == nil {
		a.err = err
	}
}

func (o *oracle) Rehearse(ctx context.Context, step plan.Step) error {
	return o.once("update", step, func() error {
		_, err := o.applyOver(ctx, step.Live, step, metav1.DryRunAll)
		if apierrors.IsConflict(err) {
			return nil // it has changed since the list, which says nothing of the update
		}
		return withoutSecrets(step, err)
	})
}

func (o *oracle) Try(ctx context.Context, step plan.Step) error {
	return o.once("create", step, func() error { return o.writer.Try(ctx, step) })
}

// once takes one tenant's answer for all whose update is the same, unless their Namespaces choose its values.
func (o *oracle) once(verb string, step plan.Step, ask func() error) error {
	group := fmt.Sprint(verb, step.Key, step.Want.Index, step.Fields, step.Live.Shared)
	err, asked := o.rehearsed[group]
	if !asked || len(step.Want.Template.Reads) > 0 && !apierrors.IsForbidden(err) {
		err = ask()
		o.rehearsed[group] = err
	}
	return err
}
