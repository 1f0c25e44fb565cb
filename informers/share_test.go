package informers_test

import (
	"reflect"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry"
)

func TestEqualResourceListsAreSharedWithinOneTenantOnly(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		pods, err := tenantry.Watch[*corev1.Pod](f.manager, tenantry.WatchOptions{})
		require.NoError(f, err)
		put := func(namespace, name, memory string) {
			requests := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(memory)}
			f.server.Put(&corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}},
			})
			synctest.Wait()
		}
		address := func(namespace, name, memory string) uintptr {
			pod, err := pods.Get(namespace, name)
			require.NoError(f, err)
			r := pod.Spec.Containers[0].Resources
			require.Equal(f, memory, r.Requests.Memory().String())
			require.Nil(f, r.Limits)
			return reflect.ValueOf(r.Requests).Pointer()
		}
		put("a", "one", "1Ki")
		put("a", "two", "1Ki")
		put("b", "one", "1Ki")
		f.run("a", "b")
		put("a", "by-event", "1Ki")
		put("a", "respelled", "1024")

		first := address("a", "one", "1Ki")
		require.Equal(f, first, address("a", "two", "1Ki"))
		require.Equal(f, first, address("a", "by-event", "1Ki"))
		require.NotEqual(f, first, address("a", "respelled", "1024"))
		require.NotEqual(f, first, address("b", "one", "1Ki"))
	})
}

func TestTransformChangesOneResourceListOnly(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		pods, err := tenantry.Watch[*corev1.Pod](f.manager, tenantry.WatchOptions{Transform: func(o tenantry.Object) error {
			if pod, ok := o.(*corev1.Pod); ok && pod.Name == "two" {
				clear(pod.Spec.Containers[0].Resources.Limits)
			}
			return nil
		}})
		require.NoError(f, err)
		list := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Ki")}
		for _, name := range []string{"one", "two"} {
			f.server.Put(&corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: list, Limits: list}}}},
			})
		}
		f.run("a")
		all, err := pods.List("a")
		require.NoError(f, err)
		one, two := all[0].Spec.Containers[0].Resources, all[1].Spec.Containers[0].Resources
		require.Equal(f, []int{1, 1, 1, 0}, []int{len(one.Requests), len(one.Limits), len(two.Requests), len(two.Limits)})
	})
}
