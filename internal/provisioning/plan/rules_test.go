package plan_test

import (
	"reflect"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// The rules judge by what is stored and by who made it, never by the planner's view of it.

// A ledger is the test's own account of what may be deleted.
type ledger struct {
	kept       map[types.UID]bool // its namespace left under onLeave: keep, and has not returned
	approved   map[string]int
	approvedAt time.Time
	counted    []time.Time // the deletes that were made under a limit, with no approval
}

func (l *ledger) noteApproval(held map[string]plan.Hold, now time.Time) {
	if len(held) == 0 {
		return
	}
	if now.Sub(l.approvedAt) >= time.Hour {
		l.approved = map[string]int{}
	}
	l.approvedAt = now
	for name, hold := range held {
		l.approved[name] += hold.Count
	}
}

func (l *ledger) checkBudget(t tester, tenant string, limit int, now time.Time) {
	if l.approved[tenant] > 0 && now.Sub(l.approvedAt) < time.Hour {
		l.approved[tenant]--
	} else if limit != 0 {
		l.counted = append(slices.DeleteFunc(l.counted, func(at time.Time) bool { return now.Sub(at) > time.Hour }), now)
		require.LessOrEqual(t, len(l.counted), limit, "deletes in one hour with no approval")
	}
}

// noteKept must be called between a change of labels or configs and the next reconcile.
func (w *world) noteKept() {
	keeping := w.stored().Config.Keep
	for at, obj := range w.objects {
		// A process that does not keep may have seen the namespace leave before the config that does.
		claimed := slices.ContainsFunc(w.running(), func(p *process) bool { return p.selects(at.tenant) || !p.keep && p.members[at.tenant] != nil })
		if claimed || obj.GetLabels()[manifest.OwnerLabel] == "" {
			delete(w.kept, obj.GetUID())
		} else if keeping {
			w.kept[obj.GetUID()] = true
		}
	}
}

func isStorage(at address) bool {
	return at.Kind.Kind == "PersistentVolume" || at.Kind.Kind == "PersistentVolumeClaim"
}

func takesClaimsAlong(obj *object) bool {
	return valueAt(obj.Unstructured, "spec.persistentVolumeClaimRetentionPolicy.whenDeleted") == "Delete"
}

func pullSecrets(obj *unstructured.Unstructured) (names []any) {
	entries, _ := obj.Object["imagePullSecrets"].([]any)
	for _, entry := range entries {
		names = append(names, entry.(map[string]any)["name"])
	}
	return names
}

func recreateRule(want *plan.Want) string {
	return want.Template.Source.GetAnnotations()[manifest.RecreateAnnotation]
}

// checkWrite judges a step that the server has accepted. old is nil for a create.
func (c *cluster) checkWrite(at address, step plan.Step, old *object) {
	if old == nil {
		return
	}
	require.False(c.t, old.foreign, "%s of %s, which is foreign", step.Op, at)
	if step.Op != plan.Delete && step.Op != plan.Recreate {
		now := c.objects[at].Unstructured
		require.Equal(c.t, valueAt(old.Unstructured, "data.theirs"), valueAt(now, "data.theirs"), "a user's key in %s", at)
		if slices.Contains(pullSecrets(old.Unstructured), "platform") {
			require.Contains(c.t, pullSecrets(now), "platform", "%s", at)
		}
		return
	}
	require.False(c.t, isStorage(at), "%s holds data", at)
	require.True(c.t, len(c.config.manifests) > 0 || c.force || c.approved[at.tenant] > 0, "an empty config deletes %s", at)
	c.checkBudget(c.t, at.tenant, c.maxDeletes, c.now)
	if step.Op == plan.Recreate {
		c.checkRecreate(at, step.Want, old)
	} else {
		c.checkDelete(at, old)
	}
}

func (c *cluster) checkRecreate(at address, want *plan.Want, old *object) {
	fresh := withDefaults(want.Object.DeepCopy())
	require.NotEmpty(c.t, changedFixedField(old, fresh), "%s is recreated, though no immutable field changes", at)
	require.NoError(c.t, validate(at, nil, fresh), "%s is deleted, and cannot be made again", at)
	if recreateRule(want) != "true" {
		require.Empty(c.t, recreateRule(want), "%s may not be recreated", at)
		require.Contains(c.t, []string{"RoleBinding", "Deployment", "Secret", "ConfigMap"}, at.Kind.Kind, "not recreated by default")
		require.Nil(c.t, valueAt(old.Unstructured, "data.theirs"), "%s had a user's key", at)
	}
}

func (c *cluster) checkDelete(at address, old *object) {
	require.False(c.t, takesClaimsAlong(old), "%s takes its claims along", at)
	require.False(c.t, c.kept[old.GetUID()] || old.GetLabels()[manifest.KeptLabel] != "", "%s was kept", at)
	if c.in.Situation != plan.Staying {
		require.False(c.t, c.keep, "%s is deleted under onLeave: keep", at)
		return
	}
	for _, want := range c.in.Want {
		require.NotEqual(c.t, at.Key, want.Key, "it is wanted")
		if successor := c.objects[address{at.tenant, want.Key}]; want.Kind == at.Kind {
			require.True(c.t, successor != nil && !successor.foreign, "%s is pruned before %s is ours", at, want.Key)
		}
	}
}

func (w *world) checkCollected(at address) {
	if obj := w.objects[at]; !obj.foreign {
		require.False(w.t, isStorage(at) || obj.GetLabels()[manifest.KeptLabel] != "", "%s is collected through our owner reference", at)
	}
}

// checkSettled judges a namespace for which nothing is held, denied or being deleted.
func (p *process) checkSettled(name string, outcome plan.Outcome) {
	require.Zero(p.t, outcome.Hold, name)
	situation, wants := plan.Left, []plan.Want(nil)
	if p.selects(name) {
		situation, wants = plan.Staying, p.wants(name)
	}
	excused, blocked := map[plan.Key]bool{}, map[string]bool{}
	for _, want := range wants {
		if at := (address{name, want.Key}); p.cannotHave(at, &want) {
			require.True(p.t, slices.ContainsFunc(outcome.Problems, func(problem plan.Problem) bool { return problem.Key == want.Key }), "%s is not reported", at)
			excused[want.Key], blocked[want.Kind.Kind] = true, true
		} else {
			p.checkNoDrift(at, &want)
		}
	}
	for _, at := range p.addresses(name) {
		if obj := p.objects[at]; wantOf(wants, at.Key) == nil && !obj.foreign && obj.GetLabels()[manifest.OwnerLabel] != "" {
			require.True(p.t, isStorage(at) || blocked[at.Kind.Kind], "%s is left over", at)
			excused[at.Key] = true
		}
	}
	for _, problem := range outcome.Problems {
		require.True(p.t, excused[problem.Key] || blocked[problem.Kind.Kind], "%s: %v", name, problem.Err)
	}
	clear(p.settled)
	if situation == plan.Staying {
		for _, step := range plan.Make(p.input(name, situation)).Steps {
			require.True(p.t, excused[step.Key], "%s is settled, and plans to %s %s %v", name, step.Op, step.Key, step.Fields)
		}
	}
}

// cannotHave reports whether a tenant may rightly go without a wanted object.
func (p *process) cannotHave(at address, want *plan.Want) bool {
	obj, fresh := p.objects[at], withDefaults(want.Object.DeepCopy())
	if validate(at, nil, fresh) != nil || obj != nil && obj.foreign {
		return true
	}
	shared := obj != nil && slices.ContainsFunc(obj.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return e.Manager != installName })
	byDefault := at.Kind.Kind == "RoleBinding" || at.Kind.Kind == "Deployment" || at.Kind.Kind == "Secret" && !shared
	recreatable := recreateRule(want) == "true" || recreateRule(want) == "" && byDefault
	return changedFixedField(obj, fresh) != "" && !recreatable
}

// checkNoDrift asks the server whether an apply would change anything, and then looks at what an apply cannot tell.
func (p *process) checkNoDrift(at address, want *plan.Want) {
	require.NotNil(p.t, p.objects[at], "%s is missing", at)
	have, applied := p.objects[at].DeepCopy(), p.applied(at, want.Object)
	require.Empty(p.t, have.GetLabels()[manifest.KeptLabel], "%s is ours again", at)
	switch at.Kind.Kind {
	case "ServiceAccount":
		theirs := func(name any) bool { return name == "platform" }
		require.ElementsMatch(p.t, pullSecrets(want.Object), slices.DeleteFunc(pullSecrets(have), theirs), "%s", at)
		require.Equal(p.t, applied.GetLabels(), have.GetLabels(), "%s", at)
		return
	case "NetworkPolicy", "RoleBinding", "ClusterRole":
		fresh := withDefaults(want.Object.DeepCopy())
		for _, path := range []string{"spec", "subjects", "rules"} {
			require.Equal(p.t, valueAt(fresh, path), valueAt(have, path), "%s allows more than its manifest", at)
		}
	}
	have.SetManagedFields(nil)
	applied.SetManagedFields(nil)
	require.True(p.t, reflect.DeepEqual(applied, have), "%s has drifted:\nhave %v\nwant %v", at, have, applied)
}
