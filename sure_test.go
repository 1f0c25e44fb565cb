package tenantry_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// A sureFixture has subscribers with SureRemove, whose calls it notes over all its processes.
type sureFixture struct {
	*fixture
	home string

	mu    sync.Mutex
	calls map[string][]string // by tenant
}

func newSureFixture(t *testing.T) *sureFixture {
	f := &sureFixture{fixture: setUp(t, tenantry.Options{}, readConfigMaps), calls: map[string][]string{}}
	f.home = f.tenants.CreateOthers(t, 1)[0]
	return f
}

func (f *sureFixture) grant() {
	f.user.Grant(f.t, f.home, clustertest.Rule("coordination.k8s.io", "leases", "get", "list", "watch", "create", "delete"))
}

func (f *sureFixture) note(tenant, call string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls[tenant] = append(f.calls[tenant], call)
	return nil
}

func (f *sureFixture) callsOf(tenant string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.calls[tenant])
}

// process returns a manager that is not running yet, and forgets the calls so far.
func (f *sureFixture) process(o tenantry.Options, subscribers ...tenantry.Subscriber) *fixture {
	f.mu.Lock()
	clear(f.calls)
	f.mu.Unlock()
	o.ReceiptNamespace = f.home
	p := f.manage(o)
	for _, s := range subscribers {
		require.NoError(f.t, p.Subscribe(s))
	}
	return p
}

func (f *sureFixture) subscriber(name string, after ...string) tenantry.Subscriber {
	return tenantry.Subscriber{
		Name: name, After: after, SureRemove: true,
		Add: func(_ context.Context, t tenantry.Tenant) error { return f.note(t.Name, name+" Add") },
		Remove: func(_ context.Context, t tenantry.Tenant, why tenantry.Reason) error {
			return f.note(t.Name, fmt.Sprint(name, " ", why))
		},
	}
}

func (f *sureFixture) receipts() int {
	found, err := f.env.Admin.CoordinationV1().Leases(f.home).List(f.t.Context(), metav1.ListOptions{})
	require.NoError(f.t, err)
	return len(found.Items)
}

func TestSureRemoveFollowsEveryWayOfLeavingWhileNobodyRuns(t *testing.T) {
	f := newSureFixture(t)
	f.grant()
	names := f.tenants.Create(t, 4)
	stays, unlabelled, deleted, recreated := names[0], names[1], names[2], names[3]
	plain := f.subscriber("plain")
	plain.SureRemove, plain.AlwaysRemove = false, true
	all := []tenantry.Subscriber{f.subscriber("first"), f.subscriber("second", "first"), plain}
	require.NoError(t, f.process(tenantry.Options{}, all...).start()())
	require.Equal(t, 8, f.receipts())

	f.tenants.Unlabel(t, unlabelled)
	f.tenants.Delete(t, deleted)
	f.tenants.Delete(t, recreated)
	_, err := f.env.Admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: recreated, Labels: f.tenants.Labels}}, metav1.CreateOptions{})
	require.NoError(t, err)
	f.requests.Reset()
	f.process(tenantry.Options{}, all...).start()
	clustertest.EventuallyEqual(t, 4, f.receipts)
	assert.Equal(t, []string{"second Deselected", "first Deselected"}, f.callsOf(unlabelled))
	assert.Equal(t, []string{"second Deleted", "first Deleted"}, f.callsOf(deleted))
	assert.ElementsMatch(t, []string{"first Add", "second Add", "plain Add"}, f.callsOf(stays))
	assert.Equal(t, []string{"first Deleted", "first Add", "second Deleted", "second Add"},
		slices.DeleteFunc(f.callsOf(recreated), func(call string) bool { return call == "plain Add" }))
	assert.Equal(t, 2, f.requests.Count(apirecord.Verb("create")), "a tenant that stays costs a restart nothing")
}

func TestALateRemoveReadsTheViewsAndIsRepeatedUntilItSucceeds(t *testing.T) {
	f := newSureFixture(t)
	f.grant()
	tenant := f.tenants.Create(t, 1)[0]
	_, err := f.env.Admin.CoreV1().ConfigMaps(tenant).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "c"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	listed := tenantry.Options{Name: "sure", Namespaces: []string{tenant}}
	require.NoError(t, f.process(listed, f.subscriber("s")).start()())

	listed.Namespaces = []string{f.home}
	p, s := f.process(listed), f.subscriber("s")
	view, err := tenantry.Watch[*corev1.ConfigMap](p.Manager, tenantry.WatchOptions{})
	require.NoError(t, err)
	s.Remove = func(_ context.Context, leaver tenantry.Tenant, _ tenantry.Reason) error {
		_, err := view.Get(leaver.Name, "c")
		_ = f.note(leaver.Name, fmt.Sprint("read: ", err))
		if len(f.callsOf(leaver.Name)) == 1 {
			return errors.New("the outside system is away")
		}
		return nil
	}
	require.NoError(t, p.Subscribe(s))
	p.start()
	clustertest.EventuallyEqual(t, []string{"read: <nil>", "read: <nil>"}, func() []string { return f.callsOf(tenant) })
	clustertest.EventuallyEqual(t, 1, f.receipts)
	p.awaitPhase(tenantry.PhaseRemoved, tenant)
}

func TestComponentsWithoutANameKeepTheirReceiptsApart(t *testing.T) {
	f := newSureFixture(t)
	f.grant()
	ours, others := f.tenants.Create(t, 1)[0], f.env.Tenants(t)
	require.NoError(t, f.process(tenantry.Options{}, f.subscriber("s")).start()())
	leaver := others.Create(t, 1)[0]
	require.NoError(t, f.process(tenantry.Options{Selector: others.Selector}, f.subscriber("s")).start()())
	others.Unlabel(t, leaver)
	f.process(tenantry.Options{Selector: others.Selector}, f.subscriber("s")).start()
	clustertest.EventuallyEqual(t, 1, f.receipts)
	assert.Equal(t, []string{"s Deselected"}, f.callsOf(leaver))
	assert.Empty(t, f.callsOf(ours))
}

func TestAddWaitsForItsReceiptWhichIsStoredAgainIfItIsLost(t *testing.T) {
	f := newSureFixture(t)
	tenant := f.tenants.Create(t, 1)[0]
	p := f.process(tenantry.Options{}, f.subscriber("s"))
	p.start()
	p.awaitPhase(tenantry.PhaseFailed, tenant)
	assert.Contains(t, p.status(tenant).Parts[0].Error, fmt.Sprintf("Leases in namespace %q", f.home))
	assert.Empty(t, f.callsOf(tenant))

	f.grant()
	p.awaitPhase(tenantry.PhaseActive, tenant)
	clustertest.EventuallyEqual(t, 1, func() int { return f.requests.OpenWatches(apirecord.Resource("leases")) })
	require.NoError(t, f.env.Admin.CoordinationV1().Leases(f.home).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	clustertest.EventuallyEqual(t, 1, f.receipts)

	f.tenants.Unlabel(t, tenant)
	clustertest.EventuallyEqual(t, 0, f.receipts)
	assert.Equal(t, []string{"s Add", "s Deselected"}, f.callsOf(tenant))
}
