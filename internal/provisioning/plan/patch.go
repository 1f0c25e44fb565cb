package plan

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// maxBefore is half of what the server allows an object's annotations.
const maxBefore = 128 << 10

// A patch's stamp is the part of the object that the patch has replaced. Of a Secret's data it has only the keys.

// reverts returns the edits that turn our fields back into what stamp says. With no stamp, they stay.
func reverts(have *unstructured.Unstructured, stamp string, o owners) []Edit {
	var before map[string]any
	if kjson.Unmarshal([]byte(stamp), &before) != nil {
		return nil
	}
	return slices.DeleteFunc(revertsBelow(have.Object, before, o, nil), func(e Edit) bool {
		return have.GroupVersionKind().GroupKind() == manifest.Secret && e.path[0].Equals(named("data")) && e.value != nil
	})
}

func revertsBelow(live, before any, o owners, at fieldpath.Path) (edits []Edit) {
	for element, now := range o.parts(live, at) {
		was, _ := child(before, element)
		inner, here := o.below(element), append(slices.Clip(at), element)
		theirs := holds(o.others, element)
		if element.FieldName == nil && was == nil { // an entry that we added goes or stays whole
			theirs = o.others.Members.Has(element)
		} else if !inner.ours.Empty() && (sameType(was, now) || was == nil && (theirs || len(at) == 0)) {
			edits = append(edits, revertsBelow(now, was, inner, here)...)
			continue
		}
		if holds(o.ours, element) && !theirs {
			edits = append(edits, Edit{here, was})
		}
	}
	for element, was := range o.parts(before, at) { // what had to make way for our fields
		if now, _ := child(live, element); now == nil {
			edits = append(edits, Edit{append(slices.Clip(at), element), was})
		}
	}
	return edits
}

// unmarked returns a patched object without an install's marks.
func unmarked(have *unstructured.Unstructured, marks Marks) *unstructured.Unstructured {
	edits := []Edit{{path: pathOf("metadata", "labels", marks.Selector)}}
	for _, key := range []string{marks.digest, marks.entries, marks.stamp, marks.hint} {
		edits = append(edits, Edit{path: pathOf("metadata", "annotations", key)})
	}
	return &unstructured.Unstructured{Object: edited(have.Object, edits...)}
}

// Reverting returns the merge patch that makes only some of a step's reverts, for a dry run.
func (s Step) Reverting(edits []Edit) []byte {
	have := s.Live.Body().Object
	return mergePatch(have, edited(have, edits...))
}

// revert gives step the merge patch that turns have into next, with the reverts that the server takes, and disowns fields.
func (in *Input) revert(step *Step, have, next *unstructured.Unstructured, edits []Edit, disowned *fieldpath.Set) {
	spared := in.Lessons[step.Key].Spared
	for _, e := range spared {
		step.Reason += fmt.Sprintf("; %s stays, since the server refuses the object otherwise", e.path.String()[1:])
	}
	step.Reverts = slices.DeleteFunc(edits, func(e Edit) bool { return e.In(spared) })
	next = (&unstructured.Unstructured{Object: edited(next.Object, step.Reverts...)}).DeepCopy()
	next.SetManagedFields(reassign(have.GetManagedFields(), func(entry metav1.ManagedFieldsEntry, owned *fieldpath.Set) *fieldpath.Set {
		if entry.Manager == in.Install.Name+patchSuffix {
			return owned.RecursiveDifference(disowned)
		}
		return owned
	}))
	step.MergePatch, step.Manager = mergePatch(have.Object, next.Object), Restorer(in.Install.Name)
}

// unpatch makes step take a patch off.
func (in *Input) unpatch(step *Step) {
	have, marks := step.Live.Body(), MarksOf(in.Install.Name, true)
	o, next := ownersOf(have.GetManagedFields(), marks.Manager), unmarked(have, marks)
	edits := reverts(next, in.stampOf(step.Live), o)
	if ours, tracked := ourEntries(have, marks, o); tracked && step.Kind == manifest.ServiceAccount {
		theirs := Edit{pathOf(pullSecrets), entriesOf(slices.DeleteFunc(entryNames(have), func(name string) bool { return slices.Contains(ours, name) }))}
		edits = append(slices.DeleteFunc(edits, theirs.same), theirs)
	}
	in.revert(step, have, next, edits, o.ours)
}

// repatch makes the step of a new or changed patch put back the fields that it no longer sets, and returns its new stamp.
func (in *Input) repatch(step *Step, have *unstructured.Unstructured, o owners) (stamp string, err error) {
	marks, want, stamp := MarksOf(in.Install.Name, true), step.Object.Object, in.stampOf(step.Live)
	bare := unmarked(have, marks)
	unwanted := slices.DeleteFunc(reverts(bare, stamp, o), func(e Edit) bool { return get(want, e.path) != nil })
	// What made way for a field of ours returns when that field goes.
	dropped := slices.DeleteFunc(slices.Clone(unwanted), func(e Edit) bool {
		return !slices.ContainsFunc(unwanted, func(ours Edit) bool { return get(bare.Object, ours.path) != nil && ours.beside(e) })
	})
	disowned := setOf(dropped)
	for _, x := range extrasOf(want, bare.Object, o) {
		if x.ours && stamp == "" {
			disowned.Insert(x.path)
		}
	}
	// The apply itself removes what had no value before.
	if !disowned.Empty() && stamp == "" || slices.ContainsFunc(dropped, func(e Edit) bool { return e.value != nil }) {
		in.revert(step, have, have, dropped, disowned)
	}

	before := in.unpatched(bare, stamp)
	for _, x := range extrasOf(want, before, o) {
		displaced := x.In(in.Lessons[step.Key].Displaced) || get(have.Object, x.path) == nil && !x.In(step.Reverts)
		if inside := len(x.path) > 1 && !manifest.Within(x.name, "metadata", "data"); !displaced && (!x.loose || !inside) {
			before = edited(before, Edit{path: x.path})
		}
	}
	before = edited(before, Edit{path: pathOf("apiVersion")}, Edit{path: pathOf("kind")}, Edit{path: pathOf("metadata", "name")}, Edit{path: pathOf("metadata", "namespace")})
	if step.Kind == manifest.Secret {
		for key := range o.parts(before["data"], nil) {
			before = edited(before, Edit{fieldpath.Path{named("data"), key}, true})
		}
	}
	text, _ := json.Marshal(before) // cannot fail: it came from JSON
	if len(text) > maxBefore {
		return "", fmt.Errorf("%s is not patched: the values that would be replaced take over %d KiB, which is too much to store for putting them back", step.Key, maxBefore>>10)
	}
	return string(text), nil
}

// restamp is for a repair. It forgets the entries that their owner has removed, so that they go with the patch that adds them again.
func restamp(step Step, have *unstructured.Unstructured, stamp string, o owners) string {
	var before map[string]any
	_ = kjson.Unmarshal([]byte(stamp), &before) // with no stamp, there are none
	for _, x := range extrasOf(have.Object, before, o) {
		if x.path[len(x.path)-1].FieldName == nil && get(step.Object.Object, x.path) != nil {
			before = edited(before, Edit{path: x.path})
			text, _ := json.Marshal(before) // cannot fail: it came from JSON
			stamp = string(text)
		}
	}
	return stamp
}

// unpatched returns an object as it would be with no install's patch. stamp is our own.
func (in *Input) unpatched(have *unstructured.Unstructured, stamp string) map[string]any {
	entries, stamps := have.GetManagedFields(), map[string]string{in.Install.Name: stamp}
	for key, text := range have.GetAnnotations() {
		if install, ok := strings.CutPrefix(key, manifest.PatchBeforePrefix); ok && sets(entries, install+patchSuffix, key) {
			stamps[install] = text
		}
	}
	for _, install := range slices.Sorted(maps.Keys(stamps)) {
		o := ownersOf(slices.DeleteFunc(slices.Clone(entries), func(e metav1.ManagedFieldsEntry) bool {
			other, patches := strings.CutSuffix(e.Manager, patchSuffix)
			return patches && other != install && stamps[other] != ""
		}), install+patchSuffix)
		have = &unstructured.Unstructured{Object: edited(have.Object, reverts(have, stamps[install], o)...)}
	}
	return have.Object
}

// overwrites fails if a patch would change a key that somebody else has put in a Secret.
func overwrites(step Step, have *unstructured.Unstructured, stamp string, o owners) error {
	var before map[string]any
	_ = kjson.Unmarshal([]byte(stamp), &before) // with no stamp, the keys are ours
	for key, now := range o.parts(have.Object["data"], nil) {
		path := fieldpath.Path{named("data"), key}
		if wanted := get(step.Object.Object, path); wanted != nil && get(before, path) != nil && !sameValue(now, wanted) && (o.others.Has(path) || !o.ours.Has(path)) {
			return fmt.Errorf("%s is not patched: its key %q is somebody else's, and a Secret's data is never stored to be put back; use another key", step.Key, *key.FieldName)
		}
	}
	return nil
}
