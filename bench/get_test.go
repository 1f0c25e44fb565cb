package bench_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry/bench"
	"github.com/tenantry/tenantry/leak/leaktest"
)

// An op is one Get among 500 tenants, from a view and from a generated lister over
// a stock store that holds the same objects. The packed view has read each object before.
func BenchmarkGet(b *testing.B) {
	leaktest.Check(b)
	w := &world{B: b, api: bench.NewAPI(), design: sharded(16)}
	for i := range 500 {
		w.tenants = append(w.tenants, fmt.Sprintf("tenant-%05d", i))
		w.label(w.tenants[i], true)
	}
	w.fill()
	s, _ := w.start(program{})
	packed, _ := w.start(program{packed: true})
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	for _, tenant := range w.tenants {
		cm, err := s.get(tenant, objectName)
		require.NoError(b, err)
		require.NoError(b, store.Add(cm))
		_, err = packed.get(tenant, objectName)
		require.NoError(b, err)
	}
	lister := listers.NewConfigMapLister(store)
	run := func(name string, get func(tenant, name string) (*corev1.ConfigMap, error)) {
		b.Run("design="+name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if _, err := get(w.tenants[i%len(w.tenants)], objectName); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("lister", func(tenant, name string) (*corev1.ConfigMap, error) { return lister.ConfigMaps(tenant).Get(name) })
	run("tenantry", s.get)
	run("tenantry-packed", packed.get)
}

// An op lists one of 100 tenants, in the same two ways. Every object has been listed before.
func BenchmarkList(b *testing.B) {
	leaktest.Check(b)
	for _, objects := range []int{10, 100} {
		w := &world{B: b, api: bench.NewAPI(), design: sharded(16)}
		for i := range 100 {
			w.tenants = append(w.tenants, fmt.Sprintf("tenant-%05d", i))
			w.label(w.tenants[i], true)
			for n := range objects {
				w.put(w.tenants[i], fmt.Sprint("object-", n), 0)
			}
		}
		s, _ := w.start(program{})
		view := s.(*ours).view
		store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
		for range 2 {
			all, err := view.List("")
			require.NoError(b, err)
			for _, cm := range all {
				require.NoError(b, store.Add(cm))
			}
		}
		lister := listers.NewConfigMapLister(store)
		run := func(name string, list func(tenant string) ([]*corev1.ConfigMap, error)) {
			b.Run(fmt.Sprintf("objects=%d/design=%s", objects, name), func(b *testing.B) {
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					if found, err := list(w.tenants[i%len(w.tenants)]); err != nil || len(found) != objects {
						b.Fatal(len(found), err)
					}
				}
			})
		}
		run("lister", func(tenant string) ([]*corev1.ConfigMap, error) {
			return lister.ConfigMaps(tenant).List(labels.Everything())
		})
		run("tenantry", view.List)
	}
}
