package tenantry_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

// On a version without the gate, this shows that nothing changes.
func TestSlowTheServersFilterLeavesNoGapOrRepeatAtAJoin(t *testing.T) {
	t.Parallel()
	env := clustertest.OwnWith(t, localcluster.Options{Sharding: true})
	env.Tenants(t).CreateOthers(t, 40)
	for name, gateway := range map[string]bool{"directly": false, "through a gateway that refuses long URLs": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, env, readNamespaces, readConfigMaps).manage(tenantry.Options{})
			var filtered atomic.Int32
			f.faults.Inject(faults.Status(http.StatusRequestURITooLong), func(r *http.Request) bool {
				long := strings.Contains(r.URL.Query().Get("shardSelector"), "metadata.namespace")
				if long {
					filtered.Add(1)
				}
				return long && gateway
			})
			view := f.configMaps(tenantry.ScopeCluster)
			var mu sync.Mutex
			events := map[string]int{}
			_, err := view.Handle("count", func(_ context.Context, e tenantry.Event[*corev1.ConfigMap]) error {
				mu.Lock()
				defer mu.Unlock()
				events[e.Object.Namespace+"/"+e.Object.Name]++
				return nil
			})
			require.NoError(t, err)
			f.start()

			want, joiners := map[string]int{}, f.tenants.CreateOthers(t, 6)
			for _, joiner := range joiners {
				for i := range 12 {
					if i == 4 {
						f.tenants.Label(t, joiner)
					}
					f.putConfigMap(joiner, fmt.Sprint("object-", i))
					want[fmt.Sprint(joiner, "/object-", i)] = 1
				}
			}
			clustertest.Eventually(t, "each object has had one event", func() bool {
				mu.Lock()
				defer mu.Unlock()
				return assert.ObjectsAreEqual(want, events)
			})
			switch watches := f.requests.Count(apirecord.Verb("watch"), apirecord.Resource("configmaps")); {
			case !env.Cluster.HasSharding():
				assert.Equal(t, [2]int{0, 1}, [2]int{int(filtered.Load()), watches})
			case gateway:
				assert.Equal(t, [2]int{1, 1}, [2]int{int(filtered.Load()), watches})
			default:
				assert.Greater(t, int(filtered.Load()), 2)
			}
		})
	}
}
