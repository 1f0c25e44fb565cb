package ctrlcache_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// withLastCall starts an operator without Coordination, whose last call reads a kind that nothing has watched.
func (f *fleet) withLastCall(options ctrl.Options, reconciles, lastCalls *tally) (mgr ctrl.Manager, stop func()) {
	options.NewCache = ctrlcache.New(tenantry.Options{Selector: f.tenants.Selector, ReceiptNamespace: f.home})
	options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", new(true)
	mgr, err := ctrl.NewManager(f.config, options)
	require.NoError(f, err)
	last := ctrlcache.LastCall(&corev1.ConfigMap{}, func(ctx context.Context, c *corev1.ConfigMap) error {
		err := mgr.GetClient().List(ctx, &corev1.SecretList{}, client.InNamespace(c.Namespace))
		if err == nil {
			lastCalls.add(c.Namespace)
		}
		return err
	})
	require.NoError(f, onConfigMaps(mgr).Complete(ctrlcache.Bind(mgr, counting(reconciles), last)))
	return mgr, f.run(mgr.Start)
}

func TestTheLastCallIsMadeForATenantThatLeftWhileTheOperatorWasDown(t *testing.T) {
	f := newFleet(t, 4)
	f.user.Grant(t, "", reads("secrets"))
	var reconciles, lastCalls tally
	_, stop := f.withLastCall(ctrl.Options{}, &reconciles, &lastCalls)
	clustertest.EventuallyEqual(t, 4, reconciles.keys)
	assert.Equal(t, 4, f.leases("tenantry.io/receipt"), "before any Reconcile")
	stop()
	assert.Zero(t, lastCalls.keys())

	f.tenants.Unlabel(t, f.members[0], f.members[1])
	f.tenants.Delete(t, f.members[2])
	f.withLastCall(ctrl.Options{}, &reconciles, &lastCalls)
	clustertest.EventuallyEqual(t, 1, func() int { return f.leases("tenantry.io/receipt") })
	assert.Equal(t, 2, lastCalls.keys())
	assert.Equal(t, []int{1, 1}, []int{lastCalls.of(f.members[0]), lastCalls.of(f.members[1])})
}

func TestTheLastCallIsMadeByTheNextLeader(t *testing.T) {
	f := newFleet(t, 2)
	f.user.Grant(t, "", reads("secrets"))
	f.user.Grant(t, f.home, clustertest.Rule("", "events", "create"))
	elected := ctrl.Options{
		LeaderElection: true, LeaderElectionNamespace: f.home, LeaderElectionID: "leader",
		RetryPeriod: new(100 * time.Millisecond), LeaseDuration: new(time.Hour), RenewDeadline: new(time.Minute),
	}
	var reconciles, lastCalls tally
	_, stopLeader := f.withLastCall(elected, &reconciles, &lastCalls)
	clustertest.EventuallyEqual(t, 2, reconciles.keys)
	standby, _ := f.withLastCall(elected, &reconciles, &lastCalls)
	f.awaitGet(standby.GetCache(), f.members[0], "c", nil)
	stopLeader() // which keeps its Lease, as one that was killed does

	f.tenants.Unlabel(t, f.members[0])
	f.awaitGet(standby.GetCache(), f.members[0], "c", tenantry.ErrNotTenant)
	assert.Zero(t, lastCalls.keys())
	require.NoError(t, f.env.Admin.CoordinationV1().Leases(f.home).Delete(t.Context(), "leader", metav1.DeleteOptions{}))
	clustertest.EventuallyEqual(t, 1, func() int { return f.leases("tenantry.io/receipt") })
	assert.Equal(t, 1, lastCalls.of(f.members[0]))
}
