package releasetest

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// A lost record holds deletes back. That of release 1 has no state, and is not lost.
func TestUpgradeDoesNotMistakeTheRecordForALostOne(t *testing.T) {
	t.Parallel()
	for name, limited := range map[string]bool{"no-limit": false, "new-limit": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forReleasesSince(t, 1, func(t *testing.T, from release) {
				in := newInstall(t, from, name, "delete", secret, account)
				old := in.start(from.tree)
				tenants := in.join(3)
				old.stop(t)
				unseen, seen := tenants[0], tenants[1]
				in.tenants.Unlabel(t, unseen)
				if limited {
					in.limitDeletes(50)
				}

				now := in.start(today)
				in.awaitObjects(unseen)
				clustertest.EventuallyEqual(t, 2, func() int { return len(in.placement(now)) })
				in.tenants.Unlabel(t, seen)
				in.awaitObjects(seen)
				assert.Len(t, in.objects(""), len(in.kinds))
				in.stop(now)
			})
		})
	}
}

func TestUpgradeKeepsHoldsApprovalsAndTheCountOfDeletes(t *testing.T) {
	t.Parallel()
	forReleasesSince(t, 2, func(t *testing.T, from release) {
		in := newInstall(t, from, "holds", "delete", secret, policy, account)
		each := len(in.kinds)
		in.limitDeletes(each)
		old := in.start(from.tree)
		tenants := in.join(5)
		first, approved, held, late := tenants[0], tenants[1], tenants[2], tenants[3]

		in.tenants.Unlabel(t, first) // uses up the limit
		in.awaitObjects(first)

		// The account waits for the policy's finalizer, so one approved delete is left over.
		in.setPolicyFinalizers(approved, `["example.com/slow"]`)
		in.tenants.Unlabel(t, approved)
		in.awaitHeld(old, each)
		in.approve(from.tree)
		in.awaitHeld(old, 0)
		in.awaitObjects(approved, "networkpolicies "+approved+"/deny", "serviceaccounts "+approved+"/builder")

		in.tenants.Unlabel(t, held)
		in.awaitHeld(old, each)
		old.stop(t)
		require.Equal(t, state{Held: map[string]hold{held: {each, "budget"}}, Approved: map[string]int{approved: 1}}, in.releasedState())

		now := in.takeOver(2)
		in.awaitHeld(now, each)

		in.setPolicyFinalizers(approved, "null")
		in.awaitObjects(approved)
		assert.Equal(t, []string{"delete serviceaccounts " + approved + "/builder"}, in.writes(now))

		in.approve(today)
		in.awaitObjects(held)
		in.awaitHeld(now, 0)

		// Nothing is held any more, so only the release's count of deletes can stop these.
		in.tenants.Unlabel(t, late)
		in.awaitHeld(now, each)
		assert.Len(t, in.objects(",tenantry.io/tenant="+late), each)
		in.stop(now)
	})
}

func TestUpgradeKeepsASweepHeld(t *testing.T) {
	t.Parallel()
	forReleasesSince(t, 2, func(t *testing.T, from release) {
		in := newInstall(t, from, "sweep", "delete", secret)
		old := in.start(from.tree)
		gone := in.join(6)
		old.stop(t)
		in.tenants.Unlabel(t, gone...)
		old = in.start(from.tree)
		in.awaitHeld(old, len(gone))
		// Now under a fifth of all have left, so nothing but the record holds their deletes.
		tenants := in.join(5 * len(gone))
		old.stop(t)
		require.ElementsMatch(t, gone, slices.Collect(maps.Keys(in.releasedState().Held)))

		now := in.takeOver(len(tenants))
		in.awaitHeld(now, len(gone))

		in.approve(today)
		for _, name := range gone {
			in.awaitObjects(name)
		}
		assert.Len(t, in.objects(""), len(tenants))
		in.stop(now)
	})
}

// A state is part of what a release keeps in its record.
type state struct {
	Held     map[string]hold
	Approved map[string]int
}

type hold struct {
	Count int
	Cause string
}

// releasedState shows that a test has set up what it meant to. This tree may store another form.
func (in *install) releasedState() (s state) {
	record, err := in.env.Admin.CoreV1().ConfigMaps(in.name).Get(in.Context(), in.name+"-provisioned-kinds", metav1.GetOptions{})
	require.NoError(in, err)
	require.NoError(in, json.Unmarshal([]byte(record.Data["state"]), &s))
	return s
}

func (in *install) awaitHeld(r replica, deletions int) {
	in.Helper()
	clustertest.EventuallyEqual(in, deletions, func() int { return in.sum(r, "tenantry_provision_held_deletions") })
}

func (in *install) approve(v tree) {
	in.Helper()
	output(in.T, v.tenantry(in.T, "approve", "--config", in.configFile(), "--kubeconfig", in.kubeconfig(in.env.Cluster.AdminConfig())))
}

func (in *install) setPolicyFinalizers(tenant, jsonValue string) {
	patch := []byte(`{"metadata":{"finalizers":` + jsonValue + `}}`)
	_, err := in.env.Admin.NetworkingV1().NetworkPolicies(tenant).Patch(in.Context(), "deny", types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(in, err)
}
