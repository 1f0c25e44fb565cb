package fission_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/fission"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestAdoptionAndCleanupAreDoneBeforeAddFunc(t *testing.T) {
	t.Parallel()
	keepCold := func(_ context.Context, _ tenantry.Tenant, pod *corev1.Pod) (bool, error) {
		return pod.Name == "cold", nil
	}
	type stamps = map[string]string
	for name, tc := range map[string]struct {
		config fission.Config
		want   stamps
	}{
		"neither":             {fission.Config{}, stamps{"warm": "old", "cold": "old"}},
		"adoption":            {fission.Config{AdoptExistingResources: true}, stamps{"warm": "ours", "cold": "ours"}},
		"clean-up":            {fission.Config{CleanupOldExecutorObjects: true}, stamps{}},
		"both":                {fission.Config{AdoptExistingResources: true, CleanupOldExecutorObjects: true}, stamps{"warm": "ours"}},
		"both, by callback":   {fission.Config{AdoptExistingResources: true, CleanupOldExecutorObjects: true, KeepPod: keepCold}, stamps{"cold": "ours"}},
		"callback, no delete": {fission.Config{AdoptExistingResources: true, KeepPod: keepCold}, stamps{"warm": "ours", "cold": "ours"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env, ctx := clustertest.Shared(t), t.Context()
			tenants, user := env.Tenants(t), env.User(t, readNamespaces)
			ns := tenants.CreateOthers(t, 1)[0]
			verbs := []string{"list", "patch", "delete"}
			user.Grant(t, ns, clustertest.Rule("", "pods", verbs...), clustertest.Rule("", "services", verbs...),
				clustertest.Rule("apps", "deployments", verbs...), clustertest.Rule("autoscaling", "horizontalpodautoscalers", verbs...))
			pods := env.Admin.CoreV1().Pods(ns)
			for name, ip := range map[string]string{"warm": "10.0.0.1", "cold": ""} {
				pod, err := pods.Create(ctx, &corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{Name: name, Labels: stamps{"executorType": "poolmgr"}, Annotations: stamps{"executorInstanceId": "old"}},
					Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "function", Image: "runtime"}}},
				}, metav1.CreateOptions{})
				require.NoError(t, err)
				pod.Status.PodIP = ip
				_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
				require.NoError(t, err)
			}

			tc.config.Selector, tc.config.Alone = tenants.Selector, true
			m := newManager(t, user, tc.config)
			seen := make(chan stamps, 1)
			require.NoError(t, m.Subscribe(onAdd(func(ctx context.Context, t tenantry.Tenant) error {
				list, err := pods.List(ctx, metav1.ListOptions{})
				if err != nil {
					return err
				}
				found := stamps{}
				for _, pod := range list.Items {
					found[pod.Name] = pod.Annotations["executorInstanceId"]
					if found[pod.Name] == m.InstanceID(t) {
						found[pod.Name] = "ours"
					}
				}
				seen <- found
				return nil
			})))
			run(t, m)
			tenants.Label(t, ns)
			assert.Equal(t, tc.want, clustertest.Receive(t, "AddFunc", seen))
		})
	}
}
