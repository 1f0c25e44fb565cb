package apply

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

func TestPreviewListsTheStepsThatARunThenTakes(t *testing.T) {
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
				for to := range slot.manifests {
					w := edited(t, manifestOf(kind, from), slices.Concat(slot.edits, []string{"{}"})[0])
					w.checkPreview(config{manifests: []string{manifestOf(kind, to)}})
				}
			}
		})
	}
}

// checkPreview previews a config, and then runs it: first as far as the gate allows, and then with approvals.
func (w *world) checkPreview(c config) {
	// Only the server knows that a manifest is invalid, and a preview does not ask it about every step.
	if slices.ContainsFunc(compile(c).Templates, func(t manifest.Template) bool {
		return t.Mode != manifest.Patch && validate(address{}, nil, t.Object) != nil
	}) {
		return
	}
	objects, record := maps.Clone(w.objects), w.record
	listed, held := w.preview(c)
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
}

func (w *world) preview(c config) (listed, held []string) {
	snapshot := must(Look(context.Background(), w.newProcess(0, c).engineConfig()))
	for _, result := range must(snapshot.Preview(context.Background())) {
		for _, step := range result.Steps {
			listed = append(listed, fmt.Sprint(step.Op, " ", addressOf(result.In.Tenant, step.Key)))
			if result.Held[step.Key] != "" {
				held = append(held, listed[len(listed)-1])
			}
		}
	}
	return listed, held
}
