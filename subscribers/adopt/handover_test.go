package adopt_test

import (
	"context"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
	"github.com/tenantry/tenantry/subscribers/adopt"
)

func TestAHandOverPatchesEachObjectOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t).coordinate()
	s.put(s.tenant, old, "keep", "drop")
	first := s.prepare(adopt.Options{}).run()
	firstStamp := first.active(s.tenant)
	s.put(s.tenant, firstStamp, "keep-new", "drop-new")
	first.stop()

	second := s.prepare(adopt.Options{})
	second.faults.Inject(faults.CutReply(0), method(http.MethodPatch), faults.First(1)) // the retry must not repeat it
	stamp := second.run().active(s.tenant)
	assert.Equal(t, map[string]string{"keep": stamp, "keep-new": stamp}, s.stamps(s.tenant))
	assert.Equal(t, []int{1, 2}, []int{first.sent("patch"), second.sent("patch")})
}

func TestLateWritesOfAReplicaThatLostItsLeaseLose(t *testing.T) {
	t.Parallel()
	for verb, object := range map[string]struct{ name, method string }{"patch": {"keep", http.MethodPatch}, "delete": {"drop", http.MethodDelete}} {
		t.Run(verb, func(t *testing.T) {
			t.Parallel()
			s := newSite(t).coordinate()
			s.put(s.tenant, old, object.name)
			held, released := make(chan struct{}), make(chan struct{})
			release := sync.OnceFunc(func() { close(released) })
			defer release()
			stale := s.prepare(adopt.Options{})
			stale.faults.Inject(before(func() {
				close(held)
				<-released
			}), method(object.method), faults.First(1))
			stale.run()
			clustertest.Receive(t, "the write", held)
			stale.faults.Inject(faults.Cut, faults.Path("/leases"))

			stamp := s.prepare(adopt.Options{Kinds: []adopt.Kind{adopt.For[corev1.ConfigMap](nil)}}).run().active(s.tenant)
			release()
			clustertest.EventuallyEqual(t, 1, func() int { return stale.sent(verb, apirecord.Status(http.StatusConflict)) })
			assert.Equal(t, map[string]string{object.name: stamp}, s.stamps(s.tenant))
		})
	}
}

// A replica that was paused wakes with a live context, and its successor may not have
// stamped anything yet. Only the Lease can tell it.
func TestAReplicaThatHasNotHeardOfItsSuccessorDiscardsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t).coordinate()
	s.put(s.tenant, old, "drop")
	asked, answer := make(chan struct{}), make(chan struct{})
	ask := sync.OnceFunc(func() { close(asked) })
	r := s.prepare(adopt.Options{Kinds: []adopt.Kind{adopt.For(func(ctx context.Context, _ tenantry.Tenant, _ *corev1.ConfigMap) (bool, error) {
		ask()
		select {
		case <-answer:
		case <-ctx.Done():
		}
		return false, nil
	})}})
	never := make(chan struct{})
	r.run()
	clustertest.Receive(t, "the callback", asked)
	r.faults.Inject(faults.Hold(never), faults.Path("/leases"), func(req *http.Request) bool { return !faults.Reads(req) && req.Method != http.MethodDelete })
	r.faults.CutWatches(faults.Path("/leases"))
	_, err := s.env.Admin.CoordinationV1().Leases(s.leases).Patch(t.Context(), "tenantry-shard-0", types.MergePatchType,
		[]byte(`{"spec":{"holderIdentity":"successor","leaseDurationSeconds":3600}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	close(answer)
	clustertest.EventuallyEqual(t, 0, func() int { return len(r.Snapshot()) })
	assert.Equal(t, map[string]string{"drop": old}, s.stamps(s.tenant))
}
