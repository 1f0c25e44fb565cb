package informers_test

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry"
)

// pack replaces the fixture's view with a packed one, and counts the runs of its Transform.
func (f *fixture) pack() *atomic.Int64 {
	f.view.Close()
	var runs atomic.Int64
	var err error
	f.view, err = tenantry.Watch[*corev1.ConfigMap](f.manager, tenantry.WatchOptions{Packed: true, Transform: func(tenantry.Object) error {
		runs.Add(1)
		return nil
	}})
	require.NoError(f, err)
	return &runs
}

func TestTransformRunsOnceForAllHandlersAndReaders(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		f.put("a", "listed", "1")
		runs := f.pack()
		var calls atomic.Int64
		for _, name := range numbered("handler", 3) {
			f.handle(name, func(configMapEvent) { calls.Add(1) })
		}
		_, err := f.view.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { calls.Add(1) }})
		require.NoError(f, err)
		f.run("a")
		require.EqualValues(f, 4, calls.Swap(0))
		require.EqualValues(f, 1, runs.Swap(0))

		f.put("a", "x", "1")
		for range 3 {
			require.Equal(f, "1", f.value("a", "x"))
		}
		require.EqualValues(f, 4, calls.Load())
		require.EqualValues(f, 1, runs.Load())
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

func TestByDefaultObjectsStayDecodedForAsLongAsTheyAreInUse(t *testing.T) {
	const objects = 3000
	simulate(t, setup{}, func(f *fixture) {
		for _, name := range numbered("object", objects) {
			f.put("a", name, name)
		}
		f.put("b", "idle", "1")
		f.run("a", "b")
		list := func(tenant string) (read []weak.Pointer[corev1.ConfigMap]) {
			found, err := f.view.List(tenant)
			require.NoError(f, err)
			for _, object := range found {
				read = append(read, weak.Make(object))
			}
			return read
		}
		require.LessOrEqual(f, alive(list("a")), 1024, "one pass is no sign of use")

		list("a")
		idle, hot := list("b"), list("a")
		for range 60 {
			time.Sleep(time.Second)
			require.Equal(f, hot, list("a"))
		}
		require.Equal(f, objects, alive(hot))
		require.Zero(f, alive(idle))

		time.Sleep(21 * time.Second)
		require.Zero(f, alive(hot))
		require.Equal(f, "object-07", f.value("a", "object-07"))
	})
}

func TestWhatATransformStripsIsNotKept(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		for _, name := range numbered("large", 40) {
			noise := make([]byte, 100<<10)
			_, _ = rand.Read(noise) // it never fails
			f.put("a", name, hex.EncodeToString(noise))
		}
		f.view.Close()
		var err error
		f.view, err = tenantry.Watch[*corev1.ConfigMap](f.manager, tenantry.WatchOptions{Transform: func(o tenantry.Object) error {
			o.(*corev1.ConfigMap).Data["value"] = "stripped"
			return nil
		}})
		require.NoError(f, err)
		before := liveHeap()
		f.run("a")
		require.Equal(f, "stripped", f.value("a", "large-07"))
		require.Less(f, liveHeap()-before, 2<<20, "the objects came as 8 MiB")
	})
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only retires what pools hold
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestATransformsResultIsKeptExactlyThoughNoEncodingHoldsIt(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		f.put("a", "x", "1")
		f.view.Close()
		moment := metav1.NewTime(time.Unix(7, 7))
		var err error
		f.view, err = tenantry.Watch[*corev1.ConfigMap](f.manager, tenantry.WatchOptions{Transform: func(o tenantry.Object) error {
			o.SetAnnotations(map[string]string{})
			o.SetDeletionTimestamp(&moment)
			return nil
		}})
		require.NoError(f, err)
		f.run("a")
		time.Sleep(time.Minute)
		got, err := f.view.Get("a", "x")
		require.NoError(f, err)
		require.NotNil(f, got.Annotations)
		require.Equal(f, &moment, got.DeletionTimestamp)
	})
}
