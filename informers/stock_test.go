package informers_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/simapi"
)

func describe(object any) string {
	cm := object.(*corev1.ConfigMap)
	return fmt.Sprintf("%s/%s@%s%v%v", cm.Namespace, cm.Name, cm.ResourceVersion, cm.Labels, cm.Data)
}

func describeAll(objects []any) (all []string) {
	for _, object := range objects {
		all = append(all, describe(object))
	}
	slices.Sort(all)
	return all
}

// witness writes down what a handler is told.
type witness struct {
	mu     sync.Mutex
	events []string
}

func (w *witness) note(words ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, strings.Join(words, " "))
}

func (w *witness) OnAdd(o any, initial bool) { w.note("add", describe(o), fmt.Sprint(initial)) }
func (w *witness) OnUpdate(old, o any)       { w.note("update", describe(old), describe(o)) }
func (w *witness) OnDelete(o any)            { w.note("delete", describe(o)) }

// take returns the events since the last call. Their order across objects is not promised.
func (w *witness) take() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	events := w.events
	w.events = nil
	slices.Sort(events)
	return events
}

// listOnly makes client-go load by LIST, which is all that the simulated server offers.
type listOnly struct{ kubernetes.Interface }

func (listOnly) IsWatchListSemanticsUnSupported() bool { return true }

// twin is one informer of the pair, with the handlers that it has been given.
type twin struct {
	cache.SharedIndexInformer
	witnesses     []*witness
	registrations []cache.ResourceEventHandlerRegistration
}

func (tw *twin) state(t require.TestingT) map[string][]string {
	store := tw.GetIndexer()
	state := map[string][]string{"list": describeAll(store.List()), "keys": slices.Sorted(slices.Values(store.ListKeys()))}
	for i, w := range tw.witnesses {
		state[fmt.Sprint("events ", i)] = w.take()
	}
	for _, key := range store.ListKeys() {
		object, exists, err := store.GetByKey(key)
		require.NoError(t, err)
		require.True(t, exists)
		state[key] = []string{describe(object)}
		for index := range store.GetIndexers() {
			alike, err := store.Index(index, object)
			require.NoError(t, err)
			state[key+" alike by "+index] = describeAll(alike)
		}
	}
	for index := range store.GetIndexers() {
		for _, value := range store.ListIndexFuncValues(index) {
			objects, err := store.ByIndex(index, value)
			require.NoError(t, err)
			keys, err := store.IndexKeys(index, value)
			require.NoError(t, err)
			state[index+"="+value] = append(describeAll(objects), slices.Sorted(slices.Values(keys))...)
		}
	}
	return state
}

func TestOurInformerMatchesAStockOneOnAnyHistory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, compareWithStock) })
}

func compareWithStock(t *rapid.T) {
	server, tenants := simapi.New(simapi.Options{}), numbered("tenant", 3)
	for _, tenant := range tenants {
		putNamespace(server, tenant, true)
	}
	pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "choice") }
	put := func() {
		server.Put(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: pick(tenants...), Name: pick("a", "b", "c"), Labels: map[string]string{"side": pick("in", "out")}},
			Data:       map[string]string{"colour": pick("red", "green"), "size": pick("small", "large")},
		})
	}
	for range rapid.IntRange(0, 5).Draw(t, "objects") {
		put()
	}
	m, err := tenantry.New(server.Config(), tenantry.Options{Selector: selector, Shards: 2})
	require.NoError(t, err)
	view, err := tenantry.Watch[*corev1.ConfigMap](m, tenantry.WatchOptions{
		Scope:  rapid.SampledFrom([]tenantry.Scope{tenantry.ScopeCluster, tenantry.ScopeNamespaced}).Draw(t, "scope"),
		Packed: rapid.Bool().Draw(t, "packed"),
	})
	require.NoError(t, err)
	stock := coreinformers.NewConfigMapInformer(listOnly{kubernetes.NewForConfigOrDie(server.Config())}, "", 0,
		cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	twins := []*twin{{SharedIndexInformer: stock}, {SharedIndexInformer: view.Informer()}}
	addHandler := func() {
		for _, tw := range twins {
			w := &witness{}
			registration, err := tw.AddEventHandler(w)
			require.NoError(t, err)
			tw.witnesses, tw.registrations = append(tw.witnesses, w), append(tw.registrations, registration)
		}
	}
	addHandler()

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	transform := rapid.Bool().Draw(t, "transform")
	for _, tw := range twins {
		if transform {
			require.NoError(t, tw.SetTransform(func(o any) (any, error) {
				o.(*corev1.ConfigMap).Data["size"] = "hidden"
				return o, nil
			}))
		}
		running.Go(func() { tw.RunWithContext(ctx) })
	}
	running.Go(func() { assert.NoError(t, m.Run(ctx)) })

	t.Repeat(map[string]func(*rapid.T){
		"put":         func(*rapid.T) { put() },
		"put again":   func(*rapid.T) { put() },
		"delete":      func(*rapid.T) { server.Delete(simapi.ConfigMaps, pick(tenants...), pick("a", "b", "c")) },
		"add handler": func(*rapid.T) { addHandler() },
		"remove handler": func(t *rapid.T) {
			i := rapid.IntRange(0, len(twins[0].registrations)-1).Draw(t, "handler")
			for _, tw := range twins {
				require.NoError(t, tw.RemoveEventHandler(tw.registrations[i]))
			}
		},
		"add index": func(t *rapid.T) {
			key := pick("colour", "size")
			indexers := cache.Indexers{key: func(o any) ([]string, error) { return []string{o.(*corev1.ConfigMap).Data[key], "any"}, nil }}
			require.Equal(t, twins[0].AddIndexers(indexers) == nil, twins[1].AddIndexers(indexers) == nil)
		},
		"": func(t *rapid.T) {
			pass(time.Second)
			require.True(t, twins[0].HasSynced() && twins[1].HasSynced())
			require.Equal(t, twins[0].state(t), twins[1].state(t))
		},
	})
}

func TestAnInformersHandlerIsSerialFairAndGetsWhatItLastSaw(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		put := func(namespace, name, value string) {
			f.server.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string]string{"v": value}})
		}
		for _, tenant := range []string{"noisy", "quiet"} {
			putNamespace(f.server, tenant, true)
		}
		put("quiet", "q", "1")
		var calls atomic.Int32
		w := &witness{}
		work := func(words ...string) {
			assert.EqualValues(f, 1, calls.Add(1))
			time.Sleep(time.Second)
			w.note(words...)
			calls.Add(-1)
		}
		value := func(o any) string { return o.(*corev1.ConfigMap).Data["v"] }
		_, err := f.view.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    func(o any) { work("add", value(o)) },
			UpdateFunc: func(old, o any) { work("update", value(old), value(o)) },
		})
		require.NoError(f, err)
		stop := start(f.manager)
		pass(2 * time.Second)
		require.Equal(f, []string{"add 1"}, w.take())

		for _, name := range numbered("n", 50) {
			put("noisy", name, "noise")
		}
		synctest.Wait()
		put("quiet", "q", "2")
		put("quiet", "q", "3")
		pass(2 * time.Second)
		assert.Equal(f, []string{"add noise", "update 1 3"}, w.take())
		require.NoError(f, stop())
	})
}

func TestOnlyAHandlerThatAsksIsResynced(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		putNamespace(f.server, "a", true)
		f.server.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "x"}})
		asks, silent := &witness{}, &witness{}
		_, err := f.view.Informer().AddEventHandlerWithResyncPeriod(asks, 10*time.Second)
		require.NoError(f, err)
		_, err = f.view.Informer().AddEventHandler(silent)
		require.NoError(f, err)
		stop := start(f.manager)
		pass(35 * time.Second)
		assert.Len(f, asks.take(), 1+3)
		assert.Len(f, silent.take(), 1)
		require.NoError(f, stop())
	})
}
