package apply

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// firstOf lists the first manifest of each kind.
func firstOf(kinds ...string) (objects []string) {
	for _, kind := range kinds {
		objects = append(objects, manifestOf(kind, 0))
	}
	return objects
}

func (w *world) kindsIn(tenant string) (kinds []string) {
	for _, at := range w.addresses(tenant) {
		if at.Kind != manifest.Namespace {
			kinds = append(kinds, at.Kind.Kind)
		}
	}
	return kinds
}

func (w *world) find(tenant, kind string) address {
	i := slices.IndexFunc(w.addresses(tenant), func(at address) bool { return at.Kind.Kind == kind })
	require.GreaterOrEqual(w.t, i, 0, "%s has no %s", tenant, kind)
	return w.addresses(tenant)[i]
}

// Chance finds a given edit of a given manifest too seldom, so each is also tried once.
func TestSlowEveryEditOfEveryManifestSettles(t *testing.T) {
	t.Parallel()
	for kind, slot := range slots {
		t.Run(kind, func(t *testing.T) {
			for from := range slot.manifests {
				for _, to := range slot.successors(from) {
					for _, edit := range slices.Concat(slot.edits, []string{stripLabel, "{}"}) {
						settleAfter(t, manifestOf(kind, from), edit, manifestOf(kind, to))
					}
				}
			}
		})
	}
}

// edited returns a world in which somebody has edited the object of one manifest.
func edited(t *testing.T, from, edit string) *world {
	w := newWorld(t, "one")
	w.furnish("one")
	if strings.Contains(from, "adopt") || strings.Contains(from, "patch") {
		w.squat(w.addressOf("one", from), false)
	}
	w.start(0, config{manifests: []string{from}}).reconcile()
	for _, at := range w.addresses("one") {
		if strings.Contains(from, "kind: "+at.Kind.Kind+",") {
			w.edit(at, edit)
		}
	}
	return w
}

func settleAfter(t *testing.T, from, edit, to string) {
	p := edited(t, from, edit).start(0, config{manifests: []string{to}})
	p.checkSettled("one", p.reconcile()["one"])
	p.setLabelled("one", false)
	p.reconcile()
	for at, obj := range p.objects {
		p.checkUndone(at, obj)
	}
}

func TestForgedRefusalDeletesNothing(t *testing.T) {
	for _, by := range []denial{byPolicy, byWebhook} {
		w := newWorld(t, "one")
		w.start(0, config{manifests: firstOf("ConfigMap")}).reconcile()
		w.denied["ConfigMap"], w.writes = by, nil
		err := w.start(0, config{manifests: []string{manifestOf("ConfigMap", 1)}}).reconcile()["one"]
		require.Empty(t, w.writes)
		require.ErrorContains(t, err, "denied")
	}
}

// leaveWithFinalizer has a tenant leave whose ConfigMap waits for a controller.
func leaveWithFinalizer(t *testing.T, maxDeletes int) (*process, error) {
	p := newWorld(t, "one").start(0, config{manifests: firstOf("ConfigMap", "RoleBinding", "ServiceAccount"), maxDeletes: maxDeletes})
	p.reconcile()
	p.edit(p.find("one", "ConfigMap"), addFinalizer)
	p.setLabelled("one", false)
	p.writes = nil
	return p, p.reconcile()["one"]
}

func TestRightsGoOnceTheOtherObjectsAreGone(t *testing.T) {
	p, err := leaveWithFinalizer(t, 0)
	require.Equal(t, []string{"delete one/ConfigMap a"}, p.writes)
	require.ErrorContains(t, err, "the finalizers of ConfigMap a")

	p.edit(p.find("one", "ConfigMap"), removeFinalizer)
	p.reconcile()
	require.Equal(t, []string{"delete one/RoleBinding a", "delete one/ServiceAccount a"}, p.writes[1:])
}

func TestRightsGoAfterTheWaitWhichARestartDoesNotProlong(t *testing.T) {
	p, _ := leaveWithFinalizer(t, 0)
	p.now = p.now.Add(plan.RightsWait - 2*tick)
	p = p.start(0, p.config)
	p.reconcile()
	require.Equal(t, []string{"ConfigMap", "RoleBinding", "ServiceAccount"}, p.kindsIn("one"))

	p.now = p.now.Add(time.Second)
	p.reconcile()
	require.Equal(t, []string{"ConfigMap"}, p.kindsIn("one"))
}

func TestTimeSpentWaitingForApprovalIsNotTakenFromTheRightsWait(t *testing.T) {
	p, err := leaveWithFinalizer(t, -1)
	require.NoError(t, err)
	require.Equal(t, policy.Hold{Count: 3, Cause: policy.OverBudget}, p.stored().Held["one"])
	p.now = p.now.Add(2 * plan.RightsWait)
	p.approve()
	p.reconcile()
	require.Equal(t, []string{"delete one/ConfigMap a"}, p.writes)
}

func TestWideningIsUndoneEvenIfItClearsManagedFields(t *testing.T) {
	p := newWorld(t, "one").start(0, config{manifests: firstOf("NetworkPolicy")})
	p.reconcile()
	at := p.find("one", "NetworkPolicy")
	p.edit(at, `{metadata: {managedFields: [{}]}, spec: {ingress: [{}]}}`)
	p.reconcile()
	require.Nil(t, valueAt(p.objects[at].Unstructured, "spec.ingress"))
}

func TestWhatLeftUnderKeepStaysWhenTheLineIsLost(t *testing.T) {
	for _, released := range []bool{true, false} {
		p := newWorld(t, "one").start(0, config{manifests: firstOf("ClusterRole", "ConfigMap"), keep: true})
		p.reconcile()
		p.setLabelled("one", false)
		p.writes = nil
		if released {
			p.reconcile()
		}
		p = p.start(0, config{manifests: p.manifests})
		p.reconcile()
		p.reconcile()
		require.ElementsMatch(t, []string{"release one/ClusterRole a-one", "release one/ConfigMap a"}, p.writes)
		require.False(t, p.stored().Keeping)

		p.setLabelled("one", true)
		p.checkSettled("one", p.reconcile()["one"])
	}
}
