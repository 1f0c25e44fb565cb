package informers_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestStoreVersionIsNeverAheadOfATenant(t *testing.T) {
	inBothScopes(t, setup{}, func(f *fixture) {
		f.run("a")
		store := f.view.Informer().GetStore()
		version := func() int {
			n, err := strconv.Atoi(store.LastStoreSyncResourceVersion())
			require.NoError(f, err)
			return n
		}
		lagging := f.server.Watches(watches)[0]
		lagging.Hold()
		unseen := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "x"}}
		f.server.Put(unseen)
		written, err := strconv.Atoi(unseen.ResourceVersion)
		require.NoError(f, err)
		f.put("late", "x", "1")
		f.join("late")
		require.Equal(f, "1", f.value("late", "x"))
		require.Less(f, version(), written)

		lagging.Resume()
		pass(time.Second)
		require.GreaterOrEqual(f, version(), written)

		// Bookmarks carry it past tenants in which nothing happens.
		before := version()
		f.put("other", "x", "1")
		for _, w := range f.server.Watches(watches) {
			w.Bookmark()
		}
		pass(0)
		require.Greater(f, version(), before)
	})
}
