package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/subscribers/provision"
)

// The states of an Object.
const (
	inPlace = "ok"
	pending = "pending"
	held    = "held"
	failing = "failing"
	skipped = "skipped"
)

// An Object is what has come of one manifest in one tenant, or an object that no manifest wants.
type Object struct {
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Manifest string `json:"manifest,omitempty"` // its file and line
	State    string `json:"state"`
	Why      string `json:"why,omitempty"`
	// OnLeave is what would become of the object if the tenant left now. It is empty if there is no object.
	OnLeave    string `json:"onLeave,omitempty"`
	OnLeaveWhy string `json:"onLeaveWhy,omitempty"`
}

// ShouldHaveObjects reports whether c provisions anything in the one Namespace that s holds.
func (s Stored) ShouldHaveObjects(c *config.Config) bool {
	ns := &s.Namespaces[0]
	return len(c.Provision.Objects) > 0 && ns.DeletionTimestamp == nil && selects(c, ns)
}

// AddObjects lists the objects from a preview of ns alone, or warns of why there is none.
func (e *Explanation) AddObjects(ns *corev1.Namespace, c *config.Config, r *provision.Report, err error) {
	if err != nil {
		e.Warnings = append(e.Warnings, "its objects are not listed: "+err.Error())
		return
	}
	e.Warnings = append(e.Warnings, r.Warnings...)
	tenant := manifest.Tenant{Name: ns.Name, Labels: ns.Labels, Annotations: ns.Annotations}
	for i, t := range c.Provision.Objects {
		o := Object{Kind: t.GVK.Kind, Name: t.Name, Manifest: origin(c, i), State: skipped}
		if name, err := t.NameFor(tenant); err == nil {
			o.Name = name
		}
		winner := slices.IndexFunc(r.Winners, func(w provision.Object) bool {
			return w.Name == o.Name && c.Provision.Objects[w.Manifest].GVK == t.GVK
		})
		switch {
		case !t.Applies(tenant):
			o.Why = fmt.Sprintf("its %s, %q, does not match the Namespace's labels", manifest.WhenAnnotation, t.When)
		case winner < 0:
			o.Why = "the Namespace has just changed; ask again"
		case r.Winners[winner].Manifest != i:
			o.Why = "a later manifest wins: " + origin(c, r.Winners[winner].Manifest)
		default:
			o.State, o.Why = stateOf(r.Winners[winner], r)
			if at := slices.IndexFunc(r.Fates, func(f provision.Fate) bool { return f.Object == r.Winners[winner] }); at >= 0 {
				o.OnLeave, o.OnLeaveWhy = r.Fates[at].OnLeave, r.Fates[at].Why
			}
		}
		e.Objects = append(e.Objects, o)
	}
	for _, unwanted := range unwantedIn(r) {
		o := Object{Kind: unwanted.Kind, Name: unwanted.Name}
		o.State, o.Why = stateOf(unwanted, r)
		e.Objects = append(e.Objects, o)
	}
}

// unwantedIn returns what the report has on objects, or whole kinds, that no manifest wants.
func unwantedIn(r *provision.Report) (all []provision.Object) {
	add := func(o provision.Object) {
		ofWantedKind := o.Name == "" && slices.ContainsFunc(r.Winners, func(w provision.Object) bool { return w.Kind == o.Kind })
		if o.Manifest < 0 && !ofWantedKind && !slices.Contains(all, o) {
			all = append(all, o)
		}
	}
	for _, change := range r.Changes {
		add(change.Object)
	}
	for _, p := range r.Problems {
		add(p.Object)
	}
	return all
}

func stateOf(o provision.Object, r *provision.Report) (state, why string) {
	for _, p := range r.Problems {
		if p.Object == o || p.Name == "" && p.Kind == o.Kind {
			return failing, p.Message
		}
	}
	for _, change := range r.Changes {
		if change.Object != o {
			continue
		}
		why = fmt.Sprintf("%s: %s", change.Op, change.Reason)
		if len(change.Fields) > 0 {
			why += " (" + first(shownFields, change.Fields) + ")"
		}
		if change.Held != "" {
			return held, why + "; " + change.Held
		}
		return pending, why
	}
	return inPlace, ""
}

func (p Printer) objects(objects []Object) {
	if len(objects) == 0 {
		return
	}
	lines := []line{row(false, "OBJECT", "MANIFEST", "STATE", "ON LEAVE", "WHY")}
	for _, o := range objects {
		if o.Why == "" && o.OnLeaveWhy != "" {
			o.Why = "on leave: " + o.OnLeaveWhy
		}
		lines = append(lines, row(o.State == failing || o.State == held, strings.TrimSpace(o.Kind+" "+o.Name), cmp.Or(o.Manifest, "-"), o.State, cmp.Or(o.OnLeave, "-"), cmp.Or(o.Why, "-")))
	}
	fmt.Fprintln(p.Out)
	p.block(lines...)
}
