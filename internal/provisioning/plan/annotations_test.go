package plan_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

func configMap(rest string) string {
	return `{apiVersion: v1, kind: ConfigMap, metadata: {name: ` + rest + `}`
}

func TestChangeOfTierIsOneUpdate(t *testing.T) {
	p := newWorld(t, "one").start(0, config{manifests: []string{manifestOf("ResourceQuota", 2)}})
	p.reconcile()
	for _, tier := range []struct{ name, cpu string }{{"large", "8"}, {"small", "1"}} {
		p.namespaces["one"].labels["tier"], p.writes = tier.name, nil
		p.reconcile()
		require.Equal(t, []string{"update one/ResourceQuota a"}, p.writes)
		require.Equal(t, tier.cpu, valueAt(p.objects[p.find("one", "ResourceQuota")].Unstructured, "spec.hard.cpu"))
	}
}

func TestNameThatANamespaceChoosesDisplacesNoOtherManifest(t *testing.T) {
	fixed, chosen := configMap(`a}, data: {x: fixed}`), configMap(`"$(label:team)"}, data: {x: chosen}`)
	for _, manifests := range [][]string{{fixed, chosen}, {chosen, fixed}} {
		p := newWorld(t, "one").start(0, config{manifests: manifests})
		outcome := p.reconcile()["one"]
		require.Equal(t, "fixed", valueAt(p.objects[p.find("one", "ConfigMap")].Unstructured, "data.x"))
		require.ErrorContains(t, outcome.Problems[0].Err, `the name "a", which another manifest has`)
	}
}

func TestRefusedAdoptionLeavesTheObjectForeign(t *testing.T) {
	w := newWorld(t, "one")
	at := address{"one", plan.Key{Kind: manifest.Secret, Name: "a"}}
	w.squat(at, false)
	p := w.start(0, config{manifests: []string{`{apiVersion: v1, kind: Secret, metadata: {name: a` + adoptExactly + `}, type: example.com/other}`}})
	for range 2 {
		require.ErrorContains(t, p.reconcile()["one"].Problems[0].Err, "somebody else made it")
	}
	p.namespaces["one"].labelled = false
	p.reconcile()
	require.Empty(t, w.writes)
}

func TestKeepHoldsBeforeItHasBeenApplied(t *testing.T) {
	w := newWorld(t, "one")
	w.start(0, config{manifests: []string{configMap(`"for-$(label:team)"}`)}}).reconcile()
	w.namespaces["one"].labelled, w.writes = false, nil
	w.start(0, config{manifests: []string{configMap(`"for-$(label:team)"` + keep + `}`)}}).reconcile()
	require.Equal(t, []string{"release one/ConfigMap for-a"}, w.writes)
}

func TestReleasedObjectIsNotRecreated(t *testing.T) {
	p := newWorld(t, "one").start(0, config{manifests: firstOf("RoleBinding"), keep: true})
	p.reconcile()
	p.namespaces["one"].labelled = false
	p.reconcile()
	p.namespaces["one"].labelled, p.writes = true, nil
	outcome := p.start(0, config{manifests: []string{manifestOf("RoleBinding", 1)}}).reconcile()["one"]
	require.Empty(t, p.writes)
	require.ErrorContains(t, outcome.Problems[0].Err, "it was kept before")
}

func TestEmptyConfigKeepsThePatchesOnWhileItIsHeld(t *testing.T) {
	w := newWorld(t, "one")
	w.furnish("one")
	w.start(0, config{manifests: firstOf("ConfigMap", "Namespace")}).reconcile()
	w.writes = nil
	p := w.start(0, config{})
	p.reconcile()
	require.Empty(t, w.writes)

	w.approve()
	p.reconcile()
	require.Equal(t, []string{"delete one/ConfigMap a", "release one/Namespace one"}, w.writes)
}

func TestNothingIsPrunedWhileWantedObjectsOfItsKindCannotBeSeen(t *testing.T) {
	w := newWorld(t, "one")
	w.start(0, config{manifests: firstOf("ConfigMap")}).reconcile()
	in := w.start(0, config{manifests: []string{configMap(`b}`), configMap(`c` + patch + `}`)}}).input("one", plan.Staying)
	in.Blind = map[schema.GroupKind]bool{manifest.ConfigMap: false}
	require.Empty(t, plan.Make(in).Steps)
}
