package apply

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/internal/kube/delta"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

func TestPreviewListsTheStepsAndValuesThatARunThenWrites(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		t.Repeat(m.actions())
		m.calm()
		// A preview takes a delete to be over at once.
		for _, name := range m.names() {
			for _, at := range m.addresses(name) {
				m.edit(at, removeFinalizer)
			}
		}
		for _, kind := range m.kinds[rapid.IntRange(0, len(m.kinds)).Draw(t, "edited from"):] {
			m.drawVariant(t, kind)
		}
		m.file.inverted = m.file.inverted != (rapid.IntRange(0, 4).Draw(t, "selector") == 4)
		m.checkPreview(m.written())
	})
}

func TestPreviewOfEveryEditOfEveryManifest(t *testing.T) {
	t.Parallel()
	for kind, slot := range slots {
		t.Run(kind, func(t *testing.T) {
			for from := range slot.manifests {
				for _, to := range slot.successors(from) {
					w := edited(t, manifestOf(kind, from), slices.Concat(slot.edits, []string{"{}"})[0])
					w.checkPreview(config{manifests: []string{manifestOf(kind, to)}})
				}
			}
		})
	}
}

// checkPreview previews a config, and then runs it: first as far as the guard allows, and then with approvals.
func (w *world) checkPreview(c config) {
	objects, record := maps.Clone(w.objects), w.record
	listed, held, values := w.preview(c)
	require.True(w.t, maps.Equal(objects, w.objects) && record == w.record, "a preview has written")

	w.writes = nil
	p := w.start(0, c)
	w.noteKept()
	p.reconcile()
	require.Equal(w.t, len(held) > 0, len(w.stored().Held) > 0, "the preview holds %v, and the run %v", held, w.stored().Held)
	for len(w.stored().Held) > 0 {
		w.approve()
		p.reconcile()
	}
	// A recreate is listed without its create, and a take-over as one update.
	taken := slices.DeleteFunc(slices.Clone(w.writes), func(step string) bool {
		return slices.Contains(w.writes, "re"+step)
	})
	require.Equal(w.t, slices.Compact(slices.Sorted(slices.Values(listed))), slices.Compact(slices.Sorted(slices.Values(taken))))
	for at, old := range objects {
		// Two steps for one object, as when a patch gives way to an adoption, are each listed against what is stored now.
		if now := w.objects[at]; now != nil && len(values[at]) <= 1 {
			w.checkValues(at, old, now, slices.Concat(values[at]...))
		}
	}
}

// checkValues requires that a preview has listed exactly what the run has changed.
func (w *world) checkValues(at address, old, now *object, listed []delta.Change) {
	changed := delta.Between(plan.Content(old.Unstructured), plan.Content(now.Unstructured))
	if old.GetUID() != now.GetUID() { // no dry run can give the defaults of an object whose name is taken, and this server's are its own
		isDefault := func(c delta.Change) bool { return manifest.Within(c.Path, "spec.strategy") }
		changed, listed = slices.DeleteFunc(changed, isDefault), slices.DeleteFunc(listed, isDefault)
	}
	require.Equal(w.t, fmt.Sprint(changed), fmt.Sprint(listed), "the values of %s", at)
	// The model's own account of an object shows that neither side has left a field out.
	before, after := leaves(old.Unstructured), leaves(now.Unstructured)
	for _, path := range slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after)) {
		named := slices.ContainsFunc(listed, func(c delta.Change) bool { return manifest.Within(path, strings.TrimPrefix(c.Field, "metadata.")) })
		require.True(w.t, named || reflect.DeepEqual(before[path], after[path]) || strings.HasPrefix(path, "spec.strategy"), "%s of %s changes, and is not listed", path, at)
	}
}

func (w *world) preview(c config) (listed, held []string, values map[address][][]delta.Change) {
	values = map[address][][]delta.Change{}
	snapshot := must(Look(context.Background(), w.newProcess(0, c).engineConfig()))
	for _, result := range must(snapshot.Preview(context.Background())) {
		for _, problem := range result.Problems {
			w.t.Logf("the preview has a problem: %v", problem.Err)
		}
		for _, step := range result.Steps {
			listed = append(listed, fmt.Sprint(step.Op, " ", addressOf(result.In.Tenant, step.Key)))
			at := addressOf(result.In.Tenant, step.Key)
			values[at] = append(values[at], result.Values[step.Key])
			if result.Held[step.Key] != "" {
				held = append(held, listed[len(listed)-1])
			}
		}
	}
	return listed, held, values
}
