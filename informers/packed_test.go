package informers_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"weak"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry"
)

// pack replaces the fixture's view with a packed one, and counts its decodes.
func (f *fixture) pack() *atomic.Int64 {
	f.view.Close()
	var decodes atomic.Int64
	var err error
	f.view, err = tenantry.Watch[*corev1.ConfigMap](f.manager, tenantry.WatchOptions{Packed: true, Transform: func(tenantry.Object) error {
		decodes.Add(1)
		return nil
	}})
	require.NoError(f, err)
	return &decodes
}

func TestPackedObjectIsDecodedOnceForAllItsHandlersAndReaders(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		f.put("a", "listed", "1")
		decodes := f.pack()
		var calls atomic.Int64
		for _, name := range numbered("handler", 3) {
			f.handle(name, func(configMapEvent) { calls.Add(1) })
		}
		_, err := f.view.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { calls.Add(1) }})
		require.NoError(f, err)
		f.run("a")
		require.EqualValues(f, 4, calls.Swap(0))
		require.EqualValues(f, 2, decodes.Swap(0), "the load tries the Transform, and keeps nothing decoded")

		f.put("a", "x", "1")
		for range 3 {
			require.Equal(f, "1", f.value("a", "x"))
		}
		require.EqualValues(f, 4, calls.Load())
		require.EqualValues(f, 1, decodes.Load())
		f.put("a", "x", "2")
		require.Equal(f, "2", f.value("a", "x"))
	})
}

func TestDecodedObjectsAreBoundedAndAHotOneStays(t *testing.T) {
	for _, c := range []struct{ objects, size, most int }{{1500, 10, 1024}, {60, 100 << 10, 21}} {
		t.Run(fmt.Sprint(c.size, " bytes"), func(t *testing.T) {
			simulate(t, setup{}, func(f *fixture) {
				names := numbered("cold", c.objects)
				for _, name := range append(names, "hot") {
					f.put("a", name, name+strings.Repeat("x", c.size))
				}
				f.pack()
				f.run("a")
				get := func(name string) *corev1.ConfigMap {
					object, err := f.view.Get("a", name)
					require.NoError(f, err)
					require.Equal(f, name+strings.Repeat("x", c.size), object.Data["value"])
					return object
				}
				hot := get("hot")
				var read []weak.Pointer[corev1.ConfigMap]
				for _, name := range names {
					require.Same(f, hot, get("hot"))
					read = append(read, weak.Make(get(name)))
				}
				require.InDelta(f, c.most-1, alive(read), 1)

				putNamespace(f.server, "a", false)
				synctest.Wait()
				require.Zero(f, alive(read), "they go with their tenant")
			})
		})
	}
}

func alive(objects []weak.Pointer[corev1.ConfigMap]) (count int) {
	runtime.GC()
	for _, object := range objects {
		if object.Value() != nil {
			count++
		}
	}
	return count
}

func TestALoneHandlerLeavesNothingDecoded(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		f.put("a", "x", "1")
		f.pack()
		var seen []weak.Pointer[corev1.ConfigMap]
		_, err := f.view.Handle("lone", func(_ context.Context, e configMapEvent) error {
			seen = append(seen, weak.Make(e.Object))
			return nil
		})
		require.NoError(f, err)
		f.run("a")
		require.Len(f, seen, 1)
		require.Zero(f, alive(seen))
	})
}
