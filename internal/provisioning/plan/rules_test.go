package plan_test

import (
	"reflect"
	"slices"
	"strings"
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
	promised   map[types.UID]bool // the manifest that was last applied to it said to keep it
	condemned  map[types.UID]bool // it has been held to an exact manifest that the server had accepted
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
	if step.Patch {
		c.checkPatch(at, step, old)
		return
	}
	adopts := step.Want != nil && step.Want.Template.Adopt && (step.Op == plan.Update || recreateRule(step.Want) == "true")
	require.False(c.t, old != nil && old.foreign && !adopts, "%s of %s, which is foreign", step.Op, at)
	if step.Op == plan.Create || step.Op == plan.Update {
		c.objects[at].foreign, c.promised[c.objects[at].GetUID()] = false, step.Want.Template.Keep
		c.condemned[c.objects[at].GetUID()] = c.condemned[c.objects[at].GetUID()] || step.Want.Template.Mode == manifest.Exact
	}
	if !step.Deletes() {
		if old != nil && (step.Want == nil || step.Want.Template.Mode != manifest.Exact) {
			c.checkTheirsStay(at, old)
		}
		return
	}
	require.False(c.t, c.promised[old.GetUID()], "%s was to be kept", at)
	require.False(c.t, isStorage(at), "%s holds data", at)
	require.True(c.t, len(c.manifests) > 0 || c.force || c.approved[at.tenant] > 0, "an empty config deletes %s", at)
	c.checkBudget(c.t, at.tenant, c.maxDeletes, c.now)
	if step.Op == plan.Recreate {
		c.checkRecreate(at, step.Want, old)
	} else {
		c.checkDelete(at, old)
	}
}

func (c *cluster) checkTheirsStay(at address, old *object) {
	now := c.objects[at].Unstructured
	for _, path := range []string{"data.theirs", "metadata.labels.theirs"} {
		// Under exact it was due to go, and only the denial of that write has let it stay.
		if path != "data.theirs" || !c.condemned[old.GetUID()] {
			require.Equal(c.t, valueAt(old.Unstructured, path), valueAt(now, path), "%s of %s", path, at)
		}
	}
	if slices.Contains(pullSecrets(old.Unstructured), "platform") {
		require.Contains(c.t, pullSecrets(now), "platform", "%s", at)
	}
}

func (c *cluster) checkPatch(at address, step plan.Step, old *object) {
	require.NotNil(c.t, old, "a patch creates %s", at)
	require.Contains(c.t, []plan.Op{plan.Update, plan.Release}, step.Op, "%s is only patched", at)
	c.checkTheirsStay(at, old)
	now := c.objects[at].Unstructured
	require.Equal(c.t, valueAt(old.Unstructured, "data.x"), valueAt(now, "data.x"), "%s", at)
	if step.Op == plan.Release && step.Object != nil {
		require.Nil(c.t, valueAt(now, "data.p"), "%s", at)
		require.NotContains(c.t, now.GetLabels(), "more", "%s", at)
		require.Subset(c.t, []any{"platform"}, pullSecrets(now), "%s", at)
	}
}

func (c *cluster) checkRecreate(at address, want *plan.Want, old *object) {
	fresh := withDefaults(want.Object.DeepCopy())
	require.NotEmpty(c.t, changedFixedField(old, fresh), "%s is recreated, though no immutable field changes", at)
	require.NoError(c.t, validate(at, nil, fresh), "%s is deleted, and cannot be made again", at)
	if recreateRule(want) != "true" {
		require.Empty(c.t, recreateRule(want), "%s may not be recreated", at)
		require.Empty(c.t, old.GetLabels()[manifest.KeptLabel], "%s was kept", at)
		require.Contains(c.t, []string{"RoleBinding", "Deployment", "Secret", "ConfigMap"}, at.Kind.Kind, "not recreated by default")
		require.True(c.t, valueAt(old.Unstructured, "data.theirs") == nil || c.condemned[old.GetUID()], "%s had a user's key", at)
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
		require.NotEqual(c.t, at, addressOf(at.tenant, want.Key), "it is wanted")
		if successor := c.objects[addressOf(at.tenant, want.Key)]; want.Kind == at.Kind {
			require.NoError(c.t, want.Err, "%s is pruned for want of a key or a source", at)
			require.True(c.t, successor != nil && (!successor.foreign || want.Patch), "%s is pruned before %s is ours", at, want.Key)
		}
	}
}

func (w *world) checkCollected(at address) {
	if obj := w.objects[at]; !obj.foreign {
		require.False(w.t, isStorage(at) || w.promised[obj.GetUID()] || obj.GetLabels()[manifest.KeptLabel] != "", "%s is collected through our owner reference", at)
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
		if at := addressOf(name, want.Key); p.cannotHave(at, &want) {
			require.True(p.t, slices.ContainsFunc(outcome.Problems, func(problem plan.Problem) bool { return problem.Key == want.Key }), "%s is not reported", at)
			excused[want.Key], blocked[want.Kind.Kind] = true, true
		} else {
			p.checkNoDrift(at, &want)
		}
	}
	for _, at := range p.leftovers(name, wants) {
		require.True(p.t, !at.Patch && (isStorage(at) || blocked[at.Kind.Kind]), "%s is left over", at)
		excused[at.Key] = true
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

// leftovers returns the objects and the patches that have our label, and are not wanted.
func (w *world) leftovers(name string, wants []plan.Want) (list []address) {
	for _, at := range w.addresses(name) {
		obj := w.objects[at]
		if wantOf(wants, at.Key) == nil && !obj.foreign && obj.GetLabels()[manifest.OwnerLabel] != "" {
			list = append(list, at)
		}
		at.Patch = true
		if wantOf(wants, at.Key) == nil && obj.GetLabels()[manifest.PatchPrefix+installName] != "" {
			list = append(list, at)
		}
	}
	return list
}

// cannotHave reports whether a tenant may rightly go without a wanted object.
func (p *process) cannotHave(at address, want *plan.Want) bool {
	obj := p.objects[at]
	if want.Err != nil || want.Patch {
		return want.Err != nil || obj == nil
	}
	fresh, foreign := withDefaults(want.Object.DeepCopy()), obj != nil && obj.foreign
	if validate(at, nil, fresh) != nil || foreign && !want.Template.Adopt {
		return true
	}
	shared := obj != nil && slices.ContainsFunc(obj.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool { return e.Manager != installName })
	byDefault := at.Kind.Kind == "RoleBinding" || at.Kind.Kind == "Deployment" || at.Kind.Kind == "Secret" && !shared
	kept := obj != nil && (p.promised[obj.GetUID()] || obj.GetLabels()[manifest.KeptLabel] != "")
	recreatable := recreateRule(want) == "true" || recreateRule(want) == "" && byDefault && !foreign && !want.Template.Keep && !kept
	return changedFixedField(obj, fresh) != "" && !recreatable
}

// checkNoDrift asks the server whether an apply would change anything, and then looks at what an apply cannot tell.
func (p *process) checkNoDrift(at address, want *plan.Want) {
	require.NotNil(p.t, p.objects[at], "%s is missing", at)
	have, applied := p.objects[at].DeepCopy(), p.applied(at, managerOf(want.Key), want.Object)
	require.True(p.t, want.Patch || have.GetLabels()[manifest.KeptLabel] == "", "%s is ours again", at)
	for _, path := range want.Template.Ignore {
		unstructured.RemoveNestedField(have.Object, strings.Split(path, ".")...)
		unstructured.RemoveNestedField(applied.Object, strings.Split(path, ".")...)
	}
	if want.Template.Mode == manifest.Exact {
		for _, path := range []string{"spec", "data"} {
			require.Equal(p.t, valueAt(withDefaults(want.Object.DeepCopy()), path), valueAt(have, path), "%s is not exactly its manifest", at)
		}
	}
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
