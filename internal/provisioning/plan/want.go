package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// A Fingerprint tells one Want from another. It covers a Secret's data, and so is never stored.
type Fingerprint [16]byte

// A Want is one object as a tenant should have it.
type Want struct {
	Key
	Index       int // of its manifest in the config
	Template    *manifest.Template
	Object      *unstructured.Unstructured // nil if Err is set
	Fingerprint Fingerprint
	Size        int   // of the object, in JSON
	Err         error // why it cannot be rendered

	sourceless bool   // Err is about what it is copied from
	oldDigest  string // the digest that the first release wrote, which covers a Secret's data
	hint       string // tells nearly every other data of a Secret from this, and is too little to confirm a guess
}

// A Tenant is what rendering reads of a Namespace.
type Tenant = manifest.Tenant

// A Catalog is what rendering must know of the cluster.
type Catalog struct {
	Namespaced map[schema.GroupKind]bool // of the kinds that the server has been asked about
	Sources    map[SourceKey]Source
}

// A SourceKey names an object that tenants get copies of.
type SourceKey struct {
	Kind schema.GroupKind
	Name types.NamespacedName
}

// A Source is the manifest.Content of such an object, or why there is none.
type Source struct {
	Content map[string]any
	Err     error
}

// Render returns what a tenant should have, in the order to apply.
func (i *Install) Render(tenant Tenant, catalog Catalog) []Want {
	wants := i.choose(tenant)
	for n := range wants {
		w := &wants[n]
		if w.Err == nil {
			w.Err = i.render(w, tenant, catalog)
		}
		if w.Err != nil {
			w.Err = fmt.Errorf("%s: %w", w.Key, w.Err)
		}
	}
	slices.SortStableFunc(wants, func(a, b Want) int { return rank(a.Kind) - rank(b.Kind) })
	return wants
}

// choose names a tenant's objects. Of several manifests for one object, the last that matches wins.
func (i *Install) choose(tenant Tenant) []Want {
	wants := make([]Want, 0, len(i.Templates))
	for n := range i.Templates {
		t := &i.Templates[n]
		if !t.Applies(tenant) {
			continue
		}
		w := Want{Key: Key{t.GVK.GroupKind(), t.Name, t.Mode == manifest.Patch}, Index: n, Template: t}
		if name, err := t.NameFor(tenant); err != nil {
			w.Err = err
		} else {
			w.Name = name
		}
		switch at := slices.IndexFunc(wants, func(other Want) bool { return other.Kind == w.Kind && other.Name == w.Name }); {
		case at < 0:
			wants = append(wants, w)
		case t.Same(*wants[at].Template):
			wants[at] = w
		case len(manifest.Lookups(t.Name)) > 0:
			wants = append(wants, w.displaced())
		case len(manifest.Lookups(wants[at].Template.Name)) > 0:
			wants[at] = wants[at].displaced()
			wants = append(wants, w)
		default:
			wants[at] = w
		}
	}
	return wants
}

// displaced fails an object whose name is taken, or whoever may edit a Namespace could replace any other.
func (w Want) displaced() Want {
	w.Err = fmt.Errorf("its variables give it the name %q, which another manifest has", w.Name)
	w.Name = w.Template.Name
	return w
}

// rank puts the Namespace's labels first, since they decide what it admits, and roles before
// their bindings, which the server checks against them.
func rank(kind schema.GroupKind) int {
	switch {
	case kind == manifest.Namespace:
		return 0
	case manifest.IsRole(kind):
		return 1
	}
	return 2
}

// IsSource reports whether the object is the very one that its copies follow, in a tenant that holds it.
func (w *Want) IsSource(tenant string) bool {
	return w.Template.CopyFrom == types.NamespacedName{Namespace: tenant, Name: w.Name}
}

func (i *Install) render(w *Want, tenant Tenant, catalog Catalog) (err error) {
	t := w.Template
	namespaced, resolved := catalog.Namespaced[w.Kind]
	namespaced = namespaced || !resolved && !manifest.ClusterScoped(w.Kind)
	if err := t.CheckScope(namespaced); err != nil {
		return err
	}
	source := catalog.Sources[SourceKey{w.Kind, t.CopyFrom}]
	if w.sourceless = source.Err != nil; w.sourceless {
		return fmt.Errorf("cannot copy its source %s: %w", t.CopyFrom, source.Err)
	}
	if w.Object, err = t.Render(tenant, source.Content); err != nil {
		return err
	}
	if namespaced {
		w.Object.SetNamespace(tenant.Name)
	}
	i.mark(w, tenant, namespaced)
	i.sign(w)
	if w.Kind == manifest.Secret {
		w.hint = hintOf(t, tenant, source)
	}
	if w.Object.Object["aggregationRule"] != nil && w.Kind == manifest.ClusterRole {
		delete(w.Object.Object, "rules") // they are the aggregation controller's
	}
	return nil
}

// mark adds what makes an object ours.
func (i *Install) mark(w *Want, tenant Tenant, namespaced bool) {
	obj := w.Object
	if w.Patch {
		obj.SetLabels(with(obj.GetLabels(), map[string]string{MarksOf(i.Name, true).Selector: tenant.Name}))
		return
	}
	obj.SetLabels(with(obj.GetLabels(), map[string]string{manifest.OwnerLabel: i.Name, manifest.TenantLabel: tenant.Name}))
	if tenant.UID == "" {
		return
	}
	annotate(obj, manifest.UIDAnnotation, string(tenant.UID))
	if outlives := i.Keep || w.Template.Keep || w.Template.Mode == manifest.Once || manifest.HoldsData(w.Kind); !namespaced && !outlives {
		obj.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: manifest.Namespace.Kind, Name: tenant.Name, UID: tenant.UID}})
	}
}

// sign adds the digest, which shows when the config has changed, even by dropping a field. It
// leaves out what is ignored, and a Secret's values, which are compared themselves.
func (i *Install) sign(w *Want) {
	kept := withIgnored(w, nil, ownersOf(nil, ""))
	var size counter
	whole := fingerprint(kept, &size)
	w.Size = int(size)
	digest := whole
	if w.Kind == manifest.Secret {
		digest, w.oldDigest = fingerprint(withoutSecrets(w.Kind, kept)), hex.EncodeToString(whole[:])
	}
	w.Fingerprint = whole
	for n := range len(w.Template.Mode) { // the same object, held to another rule
		w.Fingerprint[n] ^= w.Template.Mode[n]
	}
	annotate(w.Object, MarksOf(i.Name, w.Patch).digest, hex.EncodeToString(digest[:]))
}

// hintOf has one byte of what is secret. That byte is the same in all tenants, or theirs together would confirm a guess.
func hintOf(t *manifest.Template, tenant Tenant, source Source) string {
	var read []string
	for _, l := range t.Reads {
		read = append(read, map[bool]map[string]string{true: tenant.Annotations, false: tenant.Labels}[l.From == "annotation"][l.Key])
	}
	secret, public := fingerprint([]map[string]any{t.Source.Object, source.Content}), fingerprint(read)
	return hex.EncodeToString(append(public[:8], secret[0]))
}

// withoutSecrets returns fields with a Secret's keys, but not their values.
func withoutSecrets(kind schema.GroupKind, fields map[string]any) map[string]any {
	if kind != manifest.Secret {
		return fields
	}
	fields = maps.Clone(fields)
	for _, name := range []string{"data", "stringData"} {
		if entries, ok := fields[name].(map[string]any); ok {
			fields[name] = slices.Sorted(maps.Keys(entries))
		}
	}
	return fields
}

type counter int

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func fingerprint[T any](value T, also ...io.Writer) Fingerprint {
	digest := sha256.New()
	_ = json.NewEncoder(io.MultiWriter(append(also, digest)...)).Encode(value) // cannot fail: a template is decoded from JSON
	return Fingerprint(digest.Sum(nil))
}

func annotate(obj *unstructured.Unstructured, key, value string) {
	obj.SetAnnotations(with(obj.GetAnnotations(), map[string]string{key: value}))
}

func with[V any](base, marks map[string]V) map[string]V {
	if base == nil {
		return marks
	}
	maps.Copy(base, marks)
	return base
}
