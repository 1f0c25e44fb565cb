package tenantry_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestSlowAListThatOutlastsTheServersTimeoutIsReadInPages(t *testing.T) {
	t.Parallel()
	const objects, timeout = 40, 3 * time.Second
	env := clustertest.OwnWith(t, localcluster.Options{RequestTimeout: timeout})
	f := newFixture(t, env, readNamespaces, clustertest.Rule("", "configmaps", "list", "watch")).manage(tenantry.Options{})
	tenant := f.tenants.Create(t, 1)[0]
	for i := range objects { // far more than the sockets can buffer
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("c", i)}, Data: map[string]string{"d": strings.Repeat("x", 900<<10)}}
		_, err := env.Admin.CoreV1().ConfigMaps(tenant).Create(t.Context(), object, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	var paged atomic.Bool
	f.faults.Inject(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		paged.CompareAndSwap(false, r.URL.Query().Has("continue"))
		return next.RoundTrip(r)
	})
	view, err := tenantry.Watch[*corev1.ConfigMap](f.Manager, tenantry.WatchOptions{Transform: func(tenantry.Object) error {
		if !paged.Load() {
			<-time.After(3 * timeout / objects) // the slow work that this is about
		}
		return nil
	}})
	require.NoError(t, err)
	f.launch()
	f.awaitPhase(tenantry.PhaseActive, tenant)
	list, err := view.List(tenant)
	require.NoError(t, err)
	assert.Len(t, list, objects)
	// An older server sends a list in one write, which its timeout does not interrupt.
	streams := version.MustParseGeneric(env.Cluster.Version()).AtLeast(version.MajorMinor(1, 33))
	assert.Equal(t, streams, paged.Load())
}
