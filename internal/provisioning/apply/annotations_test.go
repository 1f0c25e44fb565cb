package apply

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

func configMap(rest string) string {
	return `{apiVersion: v1, kind: ConfigMap, metadata: {name: ` + rest + `}`
}

func TestChangeOfTierIsOneUpdate(t *testing.T) {
	p := newWorld(t, "one").start(0, config{manifests: []string{manifestOf("ResourceQuota", 3)}})
	p.reconcile()
	for _, tier := range []struct{ name, cpu string }{{"large", "8"}, {"small", "1"}} {
		p.edit(namespaceOf("one"), "metadata: {labels: {tier: "+tier.name+"}}")
		p.writes = nil
		p.reconcile()
		require.Equal(t, []string{"update one/ResourceQuota a"}, p.writes)
		require.Equal(t, tier.cpu, valueAt(p.objects[p.find("one", "ResourceQuota")].Unstructured, "spec.hard.cpu"))
	}
}

func TestNameThatANamespaceChoosesDisplacesNoOtherManifest(t *testing.T) {
	fixed, chosen := configMap(`a}, data: {x: fixed}`), configMap(`"$(label:team)"}, data: {x: chosen}`)
	for _, manifests := range [][]string{{fixed, chosen}, {chosen, fixed}} {
		p := newWorld(t, "one").start(0, config{manifests: manifests})
		err := p.reconcile()["one"]
		require.Equal(t, "fixed", valueAt(p.objects[p.find("one", "ConfigMap")].Unstructured, "data.x"))
		require.ErrorContains(t, err, `the name "a", which another manifest has`)
	}
}

func TestRefusedAdoptionLeavesTheObjectForeign(t *testing.T) {
	w := newWorld(t, "one")
	at := address{"one", plan.Key{Kind: manifest.Secret, Name: "a"}}
	w.squat(at, false)
	p := w.start(0, config{manifests: []string{`{apiVersion: v1, kind: Secret, metadata: {name: a` + adoptExactly + `}, type: example.com/other}`}})
	for range 2 {
		require.ErrorContains(t, p.reconcile()["one"], "somebody else made it")
	}
	p.setLabelled("one", false)
	p.reconcile()
	require.Empty(t, w.writes)
}

func TestKeepHoldsBeforeItHasBeenApplied(t *testing.T) {
	w := newWorld(t, "one")
	w.start(0, config{manifests: []string{configMap(`"for-$(label:team)"}`)}}).reconcile()
	w.setLabelled("one", false)
	w.writes = nil
	w.start(0, config{manifests: []string{configMap(`"for-$(label:team)"` + keep + `}`)}}).reconcile()
	require.Equal(t, []string{"release one/ConfigMap for-a"}, w.writes)
}

func TestReleasedObjectIsNotRecreated(t *testing.T) {
	p := newWorld(t, "one").start(0, config{manifests: firstOf("RoleBinding"), keep: true})
	p.reconcile()
	p.setLabelled("one", false)
	p.reconcile()
	p.setLabelled("one", true)
	p.writes = nil
	err := p.start(0, config{manifests: []string{manifestOf("RoleBinding", 1)}}).reconcile()["one"]
	require.Empty(t, p.writes)
	require.ErrorContains(t, err, "it was kept before")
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

func TestNothingIsPrunedWhileAWantedObjectOfItsKindIsAwaited(t *testing.T) {
	w := newWorld(t, "one")
	w.start(0, config{manifests: firstOf("ConfigMap")}).reconcile()
	w.writes = nil
	p := w.start(0, config{manifests: []string{configMap(`b}`), configMap(`c` + patch + `}`)}})
	p.reconcile()
	require.Equal(t, []string{"create one/ConfigMap b"}, w.writes)
}

func TestPruneWaitsOnlyForWhatMayTakeItsPlace(t *testing.T) {
	const missing = `{apiVersion: missing.example.com/v1, kind: Policy, metadata: {name: p}}`
	policy, binding, other := manifestOf("NetworkPolicy", 0), manifestOf("RoleBinding", 0), manifestOf("ConfigMap", 0)
	for name, c := range map[string]struct {
		configs [][]string
		left    []string
	}{
		"a successor":                     {[][]string{{policy}, {missing}}, []string{"NetworkPolicy"}},
		"a successor, one edit later":     {[][]string{{policy}, {missing}, {missing, other}}, []string{"ConfigMap", "NetworkPolicy"}},
		"a binding is revoked":            {[][]string{{policy, binding}, {missing}}, []string{"NetworkPolicy"}},
		"what has been missing all along": {[][]string{{policy, missing}, {missing}}, nil},
		"a successor that is withdrawn":   {[][]string{{policy, other}, {missing, other}, {other}}, []string{"ConfigMap"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "one")
			for _, manifests := range c.configs {
				w.start(0, config{manifests: manifests}).reconcile()
				w.start(0, config{manifests: manifests}).reconcile()
			}
			require.Equal(t, c.left, w.kindsIn("one"))
		})
	}
}
