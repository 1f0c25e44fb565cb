package inspect

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/app/config"
)

var now = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// These spell out the stored form, so that a change to it fails here.
func lease(name, role, holder string, age time.Duration) coordinationv1.Lease {
	return coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ops", Name: name, Annotations: map[string]string{"tenantry.io/shards": "4"},
			Labels: map[string]string{"tenantry.io/component": "shop", "tenantry.io/lease": role},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NewMicroTime(now.Add(-age)))},
	}
}

func namespace(name, component, reason, message string) corev1.Namespace {
	c := corev1.NamespaceCondition{
		Type: corev1.NamespaceConditionType("tenantry.io/" + component), Status: corev1.ConditionFalse,
		Reason: reason, Message: message, LastTransitionTime: metav1.NewTime(now.Add(-time.Minute)),
	}
	if reason == "Active" {
		c.Status = corev1.ConditionTrue
	}
	return corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NamespaceStatus{Conditions: []corev1.NamespaceCondition{c}}}
}

func stored(namespaces ...corev1.Namespace) Stored {
	return Stored{At: now, Namespaces: namespaces, Leases: []coordinationv1.Lease{
		lease("shop-layout", "layout", "", time.Hour),
		lease("shop-replica-1", "replica", "pod-a_1", 2*time.Second),
		lease("shop-replica-2", "replica", "pod-b_2", time.Minute),
		lease("shop-shard-0", "shard", "pod-a_1", time.Second),
		lease("shop-shard-1", "shard", "pod-b_2", time.Minute),
		lease("shop-shard-2", "shard", "tenantry.io/quarantine", 0),
	}}
}

func printed[T any](write func(Printer, T), value T, colour bool) string {
	var out strings.Builder
	write(Printer{Out: &out, Now: now, Colour: colour}, value)
	return out.String()
}

func TestStatusTellsLiveOwnersFromVacancies(t *testing.T) {
	s := stored(namespace("a", "shop", "Active", ""), namespace("b", "shop", "Failed", "provision: no"), namespace("c", "plain", "Active", ""))
	assert.Equal(t, `COMPONENT   TENANTS   UNHEALTHY   REPLICAS   SHARDS OWNED   LEASES IN
plain       1         0           -          -              -
shop        2         1           1          1/4            ops

COMPONENT   REPLICA   STATE     SHARDS   RENEWED
shop        pod-a_1   live      1        2s ago
shop        pod-b_2   expired   0        60s ago

COMPONENT   SHARD   TENANTS   UNHEALTHY   OWNER
shop        0       0         0           pod-a_1
shop        1       0         0           none: pod-b_2 stopped renewing its Lease
shop        2       0         0           none: its Lease was made anew, and rests for one duration
shop        3       2         1           none: its Lease is missing

COMPONENT   TENANT   SHARD   REASON   AGE   MESSAGE
shop        b        3       Failed   60s   provision: no
`, printed(Printer.Status, s.Status(), false))
}

func TestLongListOfTenantsIsCutInTextOnly(t *testing.T) {
	s := stored()
	for i := range shownTenants + 7 {
		s.Namespaces = append(s.Namespaces, namespace(fmt.Sprint("team-", i), "shop", "Failed", "provision: no"))
	}
	assert.Len(t, s.Status().Components[0].Unhealthy, shownTenants+7)
	assert.Contains(t, printed(Printer.Status, s.Status(), true), "and 7 more")
}

func TestLeasesOfOneNameInTwoNamespacesAreReported(t *testing.T) {
	s, stray := stored(), lease("shop-shard-0", "shard", "other", 10*time.Second)
	stray.Namespace = "old"
	s.Leases = append([]coordinationv1.Lease{stray}, s.Leases...)
	status := s.Status()
	assert.Equal(t, "pod-a_1", status.Components[0].Shards[0].Owner)
	require.Len(t, status.Warnings, 1)
	assert.Contains(t, status.Warnings[0], "also has Leases in old")
	s.At = now.Add(time.Minute)
	assert.Empty(t, s.Status().Warnings, "those that an earlier install left are harmless")
}

func TestTenantsTextCannotDriveTheTerminal(t *testing.T) {
	s := stored(namespace("a", "shop", "Failed", "router: \x1b[2J\u009b1m\r\nshop\tok \u202e é"))
	for _, text := range []string{printed(Printer.Status, s.Status(), false), printed(Printer.Explanation, s.Explain(nil), false)} {
		assert.Contains(t, text, `\x1b[2J\u009b1m\r\nshop\tok \u202e é`)
		assert.NotContains(t, text, "\x1b")
	}
	assert.Contains(t, printed(Printer.Status, s.Status(), true), "\x1b[31m")
}

func TestExplanationSaysWhyANamespaceIsNoTenant(t *testing.T) {
	for _, c := range []struct{ namespace, file, want string }{
		{"a", "selector: tier=gold", `the selector "tier=gold" does not match its labels, tier=free`},
		{"a", "namespaces: [b]", "does not list it, and has no selector"},
		{"kube-system", "selector: tier", "system namespace"},
		{"a", "namespaces: [a]", "keeps no conditions"},
		{"a", "selector: tier", "Check that tenantry runs"},
		{"a", "{name: shop, selector: tier}", "nobody serves its shard, 3: its Lease is missing"},
	} {
		parsed, err := config.Parse("file", []byte(c.file))
		require.NoError(t, err)
		e := stored(corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.namespace, Labels: map[string]string{"tier": "free"}}}).Explain(parsed)
		assert.False(t, e.Tenant)
		assert.Contains(t, printed(Printer.Explanation, e, false), c.want)
	}
}

func TestExplanationNamesAnUnownedShardWithoutAConfig(t *testing.T) {
	e := stored(corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "a"}}).Explain(nil)
	assert.Contains(t, e.Notes, "In shop it would be in shard 3, which nobody serves: its Lease is missing.")
}

func TestShardIsMarkedAsAssumedWithoutLeases(t *testing.T) {
	s := stored(namespace("a", "plain", "Registering", "waiting for the API server: refused"))
	text := printed(Printer.Explanation, s.Explain(&config.Config{Name: "plain", Shards: 2, Namespaces: []string{"a"}}), false)
	assert.Regexp(t, `Shard: +1 of 2 \(assumed`, text)
	assert.NotContains(t, text, "Failing part")
	assert.Contains(t, text, "waiting for the API server: refused")
}
