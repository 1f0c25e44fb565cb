package apply

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// The rules judge by what is stored and by who made it, never by the planner's view of it.

// A ledger is the test's own account of how much may be deleted.
type ledger struct {
	approved   map[string]int
	approvedAt time.Time
	counted    []time.Time // the deletes that were made under a limit, with no approval
}

func (l *ledger) noteApproval(held map[string]policy.Hold, now time.Time) {
	if now.Sub(l.approvedAt) >= time.Hour {
		l.approved = map[string]int{}
	}
	l.approvedAt = now
	for name, hold := range held {
		l.approved[name] += hold.Count
	}
}

// rule notes a violation, which the test's own goroutine then reports.
func (w *world) rule(holds bool, format string, args ...any) {
	if !holds {
		w.violations = append(w.violations, fmt.Sprintf(format, args...))
	}
}

func (p *process) checkBudget(at address) {
	approved := p.approved[at.tenant] > 0 && p.now.Sub(p.approvedAt) < time.Hour
	p.rule(len(p.manifests) > 0 || p.force || approved, "an empty config deletes %s", at)
	if approved {
		p.approved[at.tenant]--
	} else if p.maxDeletes != 0 {
		p.counted = append(slices.DeleteFunc(p.counted, func(at time.Time) bool { return p.now.Sub(at) > time.Hour }), p.now)
		p.rule(len(p.counted) <= p.maxDeletes, "%d deletes in one hour with no approval", len(p.counted))
	}
}

// noteKept must be called between a change of labels or configs and the next reconcile.
func (w *world) noteKept() {
	keeping := w.stored().Config.Keep
	for at, obj := range w.objects {
		// A process that does not keep may have seen the namespace leave before the config that does.
		claimed := slices.ContainsFunc(w.running(), func(p *process) bool { return p.selects(at.tenant) || !p.keep && p.members[at.tenant].UID != "" })
		obj.kept = !claimed && obj.GetLabels()[manifest.OwnerLabel] != "" && (keeping || obj.kept)
	}
}

func isStorage(at address) bool { return strings.HasPrefix(at.Kind.Kind, "PersistentVolume") }

func isOnce(want *plan.Want) bool { return want != nil && want.Template.Mode == manifest.Once }

func wasOnce(obj *object) bool { return obj.GetAnnotations()[manifest.OriginAnnotation] == "once" }

func steering(want *plan.Want, annotation string) string {
	if want == nil {
		return ""
	}
	return want.Template.Source.GetAnnotations()[annotation]
}

// wantAt returns the manifest that names an object, whether or not its tenant stays.
func (p *process) wantAt(at address) *plan.Want {
	wants := p.wants(p.install, at.tenant)
	if i := slices.IndexFunc(wants, func(want plan.Want) bool { return addressOf(at.tenant, want.Key) == at }); i >= 0 {
		return &wants[i]
	}
	return nil
}

// makesWay reports whether a field of somebody else's may go without its manifest being exact:
// it widens what the object allows, is part of one of our fields, or cannot stand beside one.
func makesWay(at address, path string) bool {
	return slices.Contains([]string{"NetworkPolicy", "RoleBinding", "ClusterRole"}, at.Kind.Kind) && !strings.HasPrefix(path, "labels.") ||
		slices.ContainsFunc([]string{"spec.selector", "spec.ports[80]", "spec.ports[82]", "env[E]", "rollingUpdate"}, func(part string) bool { return strings.Contains(path, part) })
}

// checkWrite judges a write that the server has stored. old is nil for a create, and sent for a merge patch.
func (p *process) checkWrite(at address, old *object, sent *unstructured.Unstructured, manager string) {
	now, want := p.objects[at], p.wantAt(at)
	if now == nil {
		return
	}
	patchLabel := manifest.PatchPrefix + installName
	patching := manager == plan.MarksOf(installName, true).Manager || old != nil && manager != installName &&
		old.GetLabels()[patchLabel]+old.GetAnnotations()[manifest.PatchBeforePrefix+installName] != ""
	if sent != nil {
		p.writes = append(p.writes, fmt.Sprint(map[bool]plan.Op{true: plan.Create, false: plan.Update}[old == nil], " ", at))
		for path := range leaves(sent) {
			if !strings.HasPrefix(path, "imagePullSecrets") { // an apply repeats the entries of others
				delete(now.theirs, path)
			}
		}
	} else if slices.ContainsFunc([]string{manifest.OwnerLabel, patchLabel}, func(key string) bool { return old.GetLabels()[key] != "" && now.GetLabels()[key] == "" }) ||
		now.GetLabels()[manifest.KeptLabel] != old.GetLabels()[manifest.KeptLabel] {
		p.writes = append(p.writes, fmt.Sprint(plan.Release, " ", at))
		now.unmarked = now.unmarked || patching && manager != plan.Restorer(installName)
	}
	p.checkLeftAlone(at, old, patching)
	p.rule(old != nil || !patching, "a patch creates %s", at)
	p.rule(!now.foreign || now.adopted || patching || want != nil && want.Template.Adopt, "%s is foreign, and is written", at)
	if sent != nil && !patching && want != nil {
		now.adopted, now.promised, now.discarded = now.foreign || now.adopted, want.Template.Keep, want.Template.Discard
		now.condemned = now.condemned || want.Template.Mode == manifest.Exact
	}
	p.checkTheirsStay(at, now, patching)
}

func (p *process) checkTheirsStay(at address, now *object, patching bool) {
	p.checkTheirs(at, now, patching)
}

func (p *process) checkTheirs(at address, now *object, patching bool) {
	have := leaves(now.Unstructured)
	for path, value := range now.theirs {
		if value != nil && !reflect.DeepEqual(have[path], value) {
			entry, _, _ := strings.Cut(path, "].")
			withEntry := strings.HasSuffix(entry, "containers[c") && have[entry+"].name"] == nil // which has left the manifest
			p.rule(makesWay(at, path) || withEntry && !patching || now.condemned && !strings.HasPrefix(path, "labels.") || ours(path), "%s of %s was somebody else's, and is lost", path, at)
			delete(now.theirs, path)
		}
	}
}

// checkLeftAlone lets only our marks change on an object that is created once, and a patch come off.
func (p *process) checkLeftAlone(at address, old *object, patching bool) {
	if old != nil && !patching && isOnce(p.wantAt(at)) && p.selects(at.tenant) {
		p.rule(reflect.DeepEqual(leaves(old.Unstructured), leaves(p.objects[at].Unstructured)), "%s was left to the tenant, and is changed", at)
	}
}

// ours reports whether a path is an entry that only manifests name, which a foreign object has only because it is made from one.
func ours(path string) bool { return strings.Contains(path, "imagePullSecrets[one]") }

func (p *process) checkDelete(at address, old *object) {
	want := p.wantAt(at)
	recreates, forced := want != nil && p.selects(at.tenant), steering(want, manifest.RecreateAnnotation) == "true"
	forced = forced && recreates
	discards := old.discarded || want != nil && want.Template.Discard
	p.writes = append(p.writes, fmt.Sprint(map[bool]plan.Op{true: plan.Recreate, false: plan.Delete}[recreates], " ", at))
	p.rule(!old.foreign || forced || discards && old.adopted, "%s was made by somebody else, and is deleted", at)
	p.rule(old.theirs["data.theirs"] == nil || forced || discards || old.condemned, "%s had a key of somebody else's", at)
	p.rule(!isOnce(want) && !wasOnce(old) || forced || discards, "%s was left to the tenant, and is deleted", at)
	p.rule(!old.promised && !isStorage(at), "%s was to be kept", at)
	p.rule(forced || !old.kept && old.GetLabels()[manifest.KeptLabel] == "", "%s was kept", at)
	p.rule(forced || valueAt(old.Unstructured, "spec.persistentVolumeClaimRetentionPolicy.whenDeleted") != "Delete", "%s takes its claims along", at)
	p.checkBudget(at)
	for _, other := range p.running() {
		_, listed := p.stored().Processes[other.id]
		rival := other.engine.record.guard.Config != p.engine.record.guard.Config && (listed || !other.stalled)
		p.rule(!rival || !p.selects(at.tenant) && p.members[at.tenant].UID != "", "%s is pruned while a process with another config runs", at)
	}
	switch {
	case recreates && p.leaving[at.tenant]:
	case recreates:
		fresh := withDefaults(want.Object.DeepCopy())
		p.rule(changedFixedField(old, fresh) != "", "%s is recreated, though no immutable field changes", at)
		p.rule(validate(at, nil, fresh) == nil, "%s is deleted, and cannot be made again", at)
		p.rule(forced || steering(want, manifest.RecreateAnnotation) == "" && slices.Contains([]string{"RoleBinding", "Deployment", "Secret", "ConfigMap"}, at.Kind.Kind),
			"%s may not be recreated", at)
	case !p.selects(at.tenant):
		p.rule(!p.keep, "%s is deleted under onLeave: keep", at)
	default:
		for _, want := range p.wants(p.install, at.tenant) {
			successor := p.objects[addressOf(at.tenant, want.Key)]
			inPlace := p.lagging || manifest.IsBinding(at.Kind) || successor != nil && (!successor.foreign || successor.adopted || want.Patch || isOnce(&want))
			p.rule(want.Kind != at.Kind || want.Err == nil && inPlace, "%s is pruned before %s is ours", at, want.Key)
		}
	}
}

func (w *world) checkCollected(at address) {
	obj := w.objects[at]
	w.rule(!obj.foreign && !isStorage(at) && !obj.promised && obj.GetLabels()[manifest.KeptLabel] == "", "%s is collected through our owner reference", at)
}

// checkSettled judges a namespace for which nothing is held, denied or being deleted. reported is what its call returned.
func (p *process) checkSettled(name string, reported error) {
	lacking := false
	for _, want := range p.wants(p.install, name) {
		switch at := addressOf(name, want.Key); {
		case !p.selects(name), isOnce(&want) && p.objects[at] != nil:
		case reported != nil && p.cannotHave(at, &want):
			lacking = true
		default:
			p.checkAsNew(at, &want)
		}
	}
	require.True(p.t, reported == nil || lacking, "%s: %v", name, reported)
	for _, at := range p.addresses(name) {
		obj, want := p.objects[at], p.wantAt(at)
		wanted := want != nil && p.selects(name)
		owned := obj.GetLabels()[manifest.OwnerLabel] != "" && (!obj.foreign || obj.adopted) && !isStorage(at) && obj.GetDeletionTimestamp() == nil
		require.True(p.t, lacking || !owned || wanted && !want.Patch, "%s is left over", at)
		require.True(p.t, lacking || obj.GetLabels()[manifest.PatchPrefix+installName] == "" || obj.GetDeletionTimestamp() != nil || wanted && want.Patch, "%s is still patched", at)
	}
}

// cannotHave reports whether a tenant may rightly go without a wanted object.
func (p *process) cannotHave(at address, want *plan.Want) bool {
	obj := p.objects[at]
	if want.Err != nil || obj == nil && want.Patch {
		return true
	}
	if want.Patch {
		wanted, have := leaves(want.Object), leaves(obj.Unstructured)
		return at.Kind == manifest.Secret && have["data.x"] != nil && wanted["data.x"] != nil && have["data.x"] != wanted["data.x"]
	}
	fresh := withDefaults(want.Object.DeepCopy())
	if validate(at, nil, fresh) != nil || obj != nil && obj.foreign && !obj.adopted && !want.Template.Adopt {
		return true
	}
	if changedFixedField(obj, fresh) == "" {
		return false
	}
	mixed := slices.ContainsFunc([]string{"data.theirs", "data.x"}, func(path string) bool { return obj.theirs[path] != nil })
	byDefault := at.Kind.Kind == "RoleBinding" || at.Kind.Kind == "Deployment" || at.Kind.Kind == "Secret" && !mixed
	spared := obj.foreign || wasOnce(obj) || obj.GetAnnotations()[manifest.OriginAnnotation] == "adopted" || obj.promised || want.Template.Keep || obj.GetLabels()[manifest.KeptLabel] != ""
	rule := steering(want, manifest.RecreateAnnotation)
	return rule == "false" || rule == "" && (!byDefault || spared)
}

// checkAsNew compares an object with what a new tenant would get. All that it has beyond that must be somebody else's.
func (p *process) checkAsNew(at address, want *plan.Want) {
	obj := p.objects[at]
	require.NoError(p.t, want.Err, "%s", at)
	require.NotNil(p.t, obj, "%s is missing", at)
	require.True(p.t, want.Patch || obj.GetLabels()[manifest.KeptLabel] == "", "%s is ours again", at)
	have, fresh := leaves(obj.Unstructured), leaves(withDefaults(want.Object.DeepCopy()))
	for path := range leaves(want.Object) {
		if !slices.Contains(want.Template.Ignore, path) {
			require.Equal(p.t, fresh[path], have[path], "%s of %s", path, at)
		}
	}
	awaitsUnpatch := obj.GetLabels()[manifest.PatchPrefix+installName] != "" // which checkSettled judges
	for path, value := range have {
		if want.Patch || awaitsUnpatch || slices.Contains(want.Template.Ignore, path) || reflect.DeepEqual(fresh[path], value) {
			continue
		}
		strict := want.Template.Mode == manifest.Exact || slices.Contains([]string{"NetworkPolicy", "RoleBinding", "ClusterRole"}, at.Kind.Kind)
		theirs := reflect.DeepEqual(obj.theirs[path], value) || obj.unmarked || path == "labels.theirs" || strings.Contains(path, "strategy")
		require.True(p.t, theirs && (!strict || strings.HasPrefix(path, "labels.")), "%s has %s: %v, which a new tenant would not", at, path, value)
	}
}

// checkUndone judges an object once no tenant is left.
func (w *world) checkUndone(at address, obj *object) {
	labels, have := obj.GetLabels(), leaves(obj.Unstructured)
	require.Empty(w.t, labels[manifest.PatchPrefix+installName], "%s is still patched", at)
	if !obj.foreign {
		// One that loses its label while nobody watches is found only by its name.
		require.True(w.t, labels[manifest.OwnerLabel] == "" || isStorage(at), "%s is left over", at)
		return
	}
	if obj.adopted || obj.unmarked {
		return
	}
	for path, given := range obj.given {
		require.True(w.t, slices.ContainsFunc(given, func(value any) bool { return reflect.DeepEqual(value, have[path]) }), "%s of %s is %v, and others made it %v", path, at, have[path], given)
	}
	for path, value := range have {
		require.NotNil(w.t, obj.given[path], "%s of %s is %v, which nobody else gave it", path, at, value)
	}
}
