package adopt_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
	"github.com/tenantry/tenantry/subscribers/adopt"
)

func TestEveryKindOfTenantIsAdoptedBeforeLaterSubscribers(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	others := s.tenants.CreateOthers(t, 2)
	all := append([]string{s.tenant}, others...)
	for _, namespace := range all {
		s.allow(namespace, "", "configmaps")
		s.put(namespace, old, "keep", "drop")
		s.put(namespace, "", "drop-unstamped")
	}
	r := s.prepare(adopt.Options{Alone: true})
	_, err := r.AddNamespace(others[0])
	require.NoError(t, err)
	require.NoError(t, r.Subscribe(tenantry.Subscriber{
		Name: "pool", After: []string{r.Name()},
		Add: func(ctx context.Context, tenant tenantry.Tenant) error {
			object, err := s.env.Admin.CoreV1().ConfigMaps(tenant.Name).Get(ctx, "keep", metav1.GetOptions{})
			assert.Equal(t, r.StampFor(tenant), object.Annotations[key])
			return err
		},
		Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil },
	}))
	r.run().active(s.tenant)
	s.tenants.Label(t, others[1])
	for _, namespace := range all {
		stamp := r.active(namespace)
		assert.Equal(t, map[string]string{"keep": stamp, "drop-unstamped": ""}, s.stamps(namespace))
	}

	s.tenants.Unlabel(t, s.tenant)
	clustertest.EventuallyEqual(t, 2, func() int { return len(r.Snapshot()) })
	s.put(s.tenant, old, "drop-again")
	s.tenants.Label(t, s.tenant)
	r.active(s.tenant)
	assert.NotContains(t, s.stamps(s.tenant), "drop-again")
	assert.Equal(t, []int{3, 3, 4}, []int{r.sent("patch"), r.counted("adopted"), r.counted("discarded")})
}

func TestWithoutCoordinationOrAloneNothingIsDiscarded(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.put(s.tenant, old, "keep", "drop")
	r := s.prepare(adopt.Options{}).run()
	stamp := r.active(s.tenant)
	assert.Equal(t, map[string]string{"keep": stamp, "drop": old}, s.stamps(s.tenant))
	assert.Equal(t, 1, r.counted("spared"))
}

func TestDryRunCountsAndWritesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.put(s.tenant, old, "keep", "keep-too", "drop")
	r := s.prepare(adopt.Options{Alone: true, DryRun: true}).run()
	r.active(s.tenant)
	assert.Zero(t, r.sent("patch")+r.sent("delete"))
	assert.Equal(t, []int{2, 1}, []int{r.counted("would_adopt"), r.counted("would_discard")})
}

func TestNothingIsDiscardedUntilAllOfAdoptionHasSucceeded(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		fault faults.Fault
		match faults.Match
		says  string
	}{
		"a later kind's list fails":  {faults.Status(http.StatusInternalServerError), faults.Path("/secrets"), "cannot list secrets"},
		"a later kind's list is cut": {faults.CutReply(10), faults.Path("/secrets"), "cannot list secrets"},
		"a patch fails":              {faults.Status(http.StatusInternalServerError), method(http.MethodPatch), "cannot adopt configmaps keep"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.allow(s.tenant, "", "secrets")
			s.put(s.tenant, old, "drop", "keep")
			r := s.prepare(adopt.Options{Alone: true, Kinds: []adopt.Kind{adopt.For(byName), adopt.For[corev1.Secret](nil)}})
			heal := r.faults.Inject(fault.fault, fault.match)
			r.run().reports(fault.says)
			r.await("has failed", func(s tenantry.TenantStatus) bool { return s.Phase == tenantry.PhaseFailed })
			assert.Zero(t, r.sent("delete"))
			heal()
			stamp := r.active(s.tenant)
			assert.Equal(t, map[string]string{"keep": stamp}, s.stamps(s.tenant))
		})
	}
}

func TestACallbackErrorDiscardsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.put(s.tenant, old, "drop", "keep")
	kind := adopt.ForKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"), func(_ context.Context, _ tenantry.Tenant, u *unstructured.Unstructured) (bool, error) {
		if u.GetName() == "keep" {
			return false, errors.New("unsure about this " + u.GetKind())
		}
		return false, nil
	})
	r := s.prepare(adopt.Options{Alone: true, Kinds: []adopt.Kind{kind}}).run()
	r.reports("configmaps keep: unsure about this ConfigMap")
	assert.Equal(t, map[string]string{"keep": old, "drop": old}, s.stamps(s.tenant))
}

func TestLongCallbacksGoOnWhereTheTimeoutStoppedThem(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.put(s.tenant, old, "drop", "keep-1", "keep-2")
	var attempt <-chan struct{}
	oneAnAttempt := adopt.For(func(ctx context.Context, tenant tenantry.Tenant, object *corev1.ConfigMap) (bool, error) {
		if attempt == ctx.Done() {
			<-ctx.Done()
			return false, nil // as a probe that timed out would say
		}
		attempt = ctx.Done()
		return byName(ctx, tenant, object)
	})
	stamp := s.prepare(adopt.Options{Alone: true, Timeout: time.Second, Kinds: []adopt.Kind{oneAnAttempt}}).run().active(s.tenant)
	clustertest.EventuallyEqual(t, map[string]string{"keep-1": stamp, "keep-2": stamp}, func() map[string]string { return s.stamps(s.tenant) })
}

func TestAFailingDiscardDegradesAndIsRetried(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.put(s.tenant, old, "drop", "keep")
	r := s.prepare(adopt.Options{Alone: true})
	heal := r.faults.Inject(faults.Status(http.StatusForbidden), method(http.MethodDelete))
	r.run().active(s.tenant)
	assert.True(t, r.reports("cannot discard configmaps drop").Degraded)
	heal()
	r.await("recovers", func(s tenantry.TenantStatus) bool { return !s.Degraded })
	assert.NotContains(t, s.stamps(s.tenant), "drop")
	assert.Equal(t, 1, r.sent("patch"))
}

func TestAnObjectRestampedBetweenTheReadAndTheDeleteSurvives(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.put(s.tenant, old, "drop-claimed", "drop-busy")
	r := s.prepare(adopt.Options{Alone: true, Concurrency: 1})
	r.faults.Inject(before(func() {
		s.annotate("drop-claimed", key, "a-rival")
		s.annotate("drop-busy", "unrelated", "change")
	}), method(http.MethodDelete), faults.First(1))
	r.run().active(s.tenant)
	assert.Equal(t, map[string]string{"drop-claimed": "a-rival"}, s.stamps(s.tenant))
}

func TestAHigherEpochIsNeverOverwrittenAndStopsDiscards(t *testing.T) {
	t.Parallel()
	const later = "epoch-99999999999.successor"
	s := newSite(t).coordinate()
	s.put(s.tenant, old, "keep", "keep-raced", "drop")
	r := s.prepare(adopt.Options{Concurrency: 1})
	r.faults.Inject(before(func() { s.annotate("keep-raced", key, later) }), method(http.MethodPatch), faults.First(1))
	stamp := r.run().active(s.tenant)
	assert.True(t, r.reports(later).Degraded)
	assert.Equal(t, map[string]string{"keep": stamp, "keep-raced": later, "drop": old}, s.stamps(s.tenant))
}

func TestWritesStayWithinTheBoundOverAllTenants(t *testing.T) {
	t.Parallel()
	const bound = 3
	s := newSite(t)
	both := append(s.tenants.Create(t, 1), s.tenant)
	s.allow(both[0], "", "configmaps")
	for i := range 8 {
		s.put(both[i%2], old, fmt.Sprint("keep-", i))
	}
	r := s.prepare(adopt.Options{Concurrency: bound})
	var inFlight atomic.Int64
	release := make(chan struct{})
	r.faults.Inject(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		defer inFlight.Add(-1)
		assert.LessOrEqual(t, inFlight.Add(1), int64(bound))
		return faults.Hold(release)(req, next)
	}, method(http.MethodPatch))
	r.run()
	clustertest.Eventually(t, "both tenants are listed and the slots are full", func() bool { return r.sent("list") == 2 && inFlight.Load() >= bound })
	close(release)
	r.active(both[0])
	r.active(both[1])
	assert.Equal(t, 8, r.sent("patch"))
}

func TestFissionPresetKeepsReadyPodsAndReadsTheLegacyLabel(t *testing.T) {
	t.Parallel()
	const id = "executorInstanceId"
	s := newSite(t)
	for resource, group := range map[string]string{"pods": "", "services": "", "deployments": "apps", "horizontalpodautoscalers": "autoscaling"} {
		s.allow(s.tenant, group, resource)
	}
	pods, services := s.env.Admin.CoreV1().Pods(s.tenant), s.env.Admin.CoreV1().Services(s.tenant)
	legacy := map[string]string{"executorType": "poolmgr", id: old}
	for name, labels := range map[string]map[string]string{"ready": legacy, "unready": legacy, "unselected": {id: old}} {
		pod, err := pods.Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "example.com/c"}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		pod.Status.PodIP, pod.Status.ContainerStatuses = "192.0.2.1", []corev1.ContainerStatus{{Name: "c", Ready: name == "ready"}}
		_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	_, err := services.Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "function", Labels: legacy}, Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	opts := adopt.Fission()
	opts.Alone = true
	stamp := s.prepare(opts).run().active(s.tenant)

	list, err := pods.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	stamps := map[string]string{}
	for _, pod := range list.Items {
		stamps[pod.Name] = pod.Annotations[id]
	}
	assert.Equal(t, map[string]string{"ready": stamp, "unselected": ""}, stamps)
	service, err := services.Get(t.Context(), "function", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, stamp, service.Annotations[id])
	assert.Equal(t, legacy, service.Labels)
}

func offline(t *testing.T, opts adopt.Options) (*adopt.Adopter, error) {
	mgr, err := tenantry.New(&rest.Config{}, tenantry.Options{Namespaces: []string{"a"}})
	require.NoError(t, err)
	return adopt.Register(mgr, opts)
}

func TestStampSparesSharedMapsAndHigherEpochs(t *testing.T) {
	t.Parallel()
	adopter, err := offline(t, adopt.Options{StampKey: key, Kinds: []adopt.Kind{adopt.For(byName)}})
	require.NoError(t, err)
	shared := map[string]string{"a": "b"}
	object := &metav1.ObjectMeta{Annotations: shared}
	adopter.Stamp(tenantry.Tenant{Epoch: 10}, object)
	adopter.Stamp(tenantry.Tenant{Epoch: 9}, object)
	assert.Regexp(t, `^epoch-10\.[a-z0-9]{10}$`, object.Annotations[key])
	assert.Equal(t, "b", object.Annotations["a"])
	assert.NotContains(t, shared, key)
}

func TestBadOptionsAreNamed(t *testing.T) {
	t.Parallel()
	kind := adopt.For(byName)
	for says, opts := range map[string]adopt.Options{
		"Kinds is empty":            {},
		"bad selector":              {Selector: "a in"},
		"StampKey":                  {StampKey: "a b"},
		"LegacyLabel":               {LegacyLabel: "a b"},
		"Concurrency is -1":         {Concurrency: -1},
		"ConfigMap is listed twice": {Kinds: []adopt.Kind{kind, kind}},
		"Kinds[1] lacks a kind":     {Kinds: []adopt.Kind{kind, {}}},
		"Kinds[0] lacks a kind":     {Kinds: []adopt.Kind{adopt.ForKind(schema.GroupVersionKind{}, nil)}},
		"or use ForKind":            {Kinds: []adopt.Kind{adopt.For[metav1.PartialObjectMetadata](nil)}},
	} {
		_, err := offline(t, opts)
		assert.ErrorContains(t, err, says)
	}
}
