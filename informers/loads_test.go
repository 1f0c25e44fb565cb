package informers_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/simapi"
	"github.com/tenantry/tenantry/leak"
)

func TestBurstOfJoinersSharesOneList(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		f.run()
		joiners := numbered("joiner", 30)
		for _, name := range joiners {
			f.put(name, "x", name)
		}
		stop := f.server.Hold(lists)
		f.join(joiners[:24]...)
		stop()
		held := f.server.HeldLists()
		require.Len(f, held, 9, "eight single loads, and one for the other sixteen")
		for _, l := range held {
			l.Deliver()
		}
		f.join(joiners[24:]...)
		f.requireHealthy(len(joiners))
		require.Len(f, f.sent(lists.In("")), 2)
		for _, name := range joiners {
			require.Equal(f, name, f.value(name, "x"))
		}
	})
}

func TestTenantThatCannotLoadDoesNotHoardEvents(t *testing.T) {
	churn := func(f *fixture) {
		for _, name := range numbered("brief", 50) {
			f.put("a", name, "")
			f.server.Delete(simapi.ConfigMaps, "a", name)
		}
		pass(11 * time.Second)
		require.False(f, f.manager.Active("a"))
		require.Zero(f, f.held("a", leak.Objects))
	}
	t.Run("its rights are not granted", func(t *testing.T) {
		simulate(t, setup{}, func(f *fixture) {
			require.NoError(f, f.manager.Subscribe(tenantry.Subscriber{
				Name: "grant", BeforeCaches: true,
				Add:    func(context.Context, tenantry.Tenant) error { return errors.New("no") },
				Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil },
			}))
			f.run()
			f.join("a")
			churn(f)
		})
	})
	t.Run("its list fails", func(t *testing.T) {
		simulate(t, setup{}, func(f *fixture) {
			f.run()
			f.server.Fail(lists, simapi.Failure{Code: http.StatusInternalServerError})
			f.join("a")
			churn(f)
		})
	})
}

func TestJoinerUnderOpaqueVersionsNeverGoesBackInTime(t *testing.T) {
	simulate(t, setup{server: simapi.Options{OpaqueVersions: true}}, func(f *fixture) {
		f.run()
		lagging := f.server.Watches(watches)[0]
		lagging.Hold()
		f.put("a", "x", "old")
		f.put("a", "x", "new")
		f.join("a")
		lagging.Step()
		pass(0)
		require.Equal(f, "new", f.value("a", "x"))
		for _, value := range numbered("later", 10) {
			f.put("a", "x", value)
			require.Equal(f, value, f.value("a", "x"))
		}
	})
}

type widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Size              int `json:"size"`
}

func (w *widget) DeepCopyObject() runtime.Object {
	return &widget{w.TypeMeta, *w.DeepCopy(), w.Size}
}

func putWidget[S int64 | string](f *fixture, namespace, name string, size S) {
	w := &unstructured.Unstructured{Object: map[string]any{"size": size}}
	w.SetGroupVersionKind(simapi.Widgets.GVK)
	w.SetNamespace(namespace)
	w.SetName(name)
	f.server.Put(w)
	pass(0)
}

func TestUndecodableObjectAffectsItsOwnTenantOnly(t *testing.T) {
	for name, packed := range map[string]bool{"decoded": false, "packed": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, setup{}, func(f *fixture) {
				widgets, err := tenantry.Watch[*widget](f.manager, tenantry.WatchOptions{GVK: simapi.Widgets.GVK, Packed: packed})
				require.NoError(f, err)
				putWidget(f, "bad", "listed", "large")
				f.run("bad", "good")
				putWidget(f, "bad", "watched", "small")
				putWidget(f, "good", "x", int64(1))

				for _, name := range []string{"listed", "watched"} {
					_, err = widgets.Get("bad", name)
					require.ErrorContains(f, err, "bad/"+name)
					require.False(f, apierrors.IsNotFound(err))
				}
				_, err = widgets.List("bad")
				require.Error(f, err)
				good, err := widgets.List("good")
				require.NoError(f, err)
				require.Len(f, good, 1)
				snapshot := f.manager.Snapshot()
				require.Equal(f, []bool{true, false}, []bool{snapshot[0].Degraded, snapshot[1].Degraded})

				putWidget(f, "bad", "listed", int64(2))
				f.server.Delete(simapi.Widgets, "bad", "watched")
				pass(0)
				f.requireHealthy(2)
			})
		})
	}
}

func TestListOfAClusterScopedKindHidesNoUnreadableObject(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		refused := errors.New("refused")
		nodes, err := tenantry.Watch[*corev1.Node](f.manager, tenantry.WatchOptions{Transform: func(tenantry.Object) error { return refused }})
		require.NoError(f, err)
		f.server.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}})
		f.run("a")
		for _, namespace := range []string{"", "a"} {
			_, err = nodes.List(namespace)
			require.ErrorIs(f, err, refused)
		}
	})
}

func TestMetadataOnlyViewsFollowBuiltInAndCustomKinds(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		f.put("a", "listed", "")
		putWidget(f, "a", "listed", "")
		f.run("a")
		var views []*tenantry.View[*metav1.PartialObjectMetadata]
		for _, kind := range []simapi.Kind{simapi.ConfigMaps, simapi.Widgets} {
			view, err := tenantry.Watch[*metav1.PartialObjectMetadata](f.manager, tenantry.WatchOptions{GVK: kind.GVK})
			require.NoError(f, err)
			<-view.Synced()
			views = append(views, view)
		}
		f.put("a", "watched", "")
		putWidget(f, "a", "watched", "")
		for _, view := range views {
			objects, err := view.List("a")
			require.NoError(f, err)
			require.Len(f, objects, 2)
			require.Equal(f, []string{"listed", "watched"}, []string{objects[0].Name, objects[1].Name})
		}
	})
}

func TestBackfillThatARelistOvertookChangesNothing(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		f.run()
		f.put("a", "x", "old")
		stop := f.server.Hold(lists)
		f.join("a")
		stop()
		overtaken := f.server.HeldLists()[0]
		overtaken.Snapshot()
		f.put("a", "x", "new")
		f.server.Watches(watches)[0].Fail(simapi.Failure{Code: http.StatusGone})
		pass(time.Second)
		require.Equal(f, "new", f.value("a", "x"))

		overtaken.Deliver()
		pass(0)
		require.Equal(f, "new", f.value("a", "x"))
	})
}
