package statuspage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/bench"
	"github.com/tenantry/tenantry/leak/leaktest"
	"github.com/tenantry/tenantry/shard"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func request(h http.Handler, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, http.NoBody))
	return w
}

func TestOverviewIsBoundedAndPutsTroubleFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var names []string
		for i := range 3 * maxRows {
			names = append(names, fmt.Sprintf("team-%03d", i))
		}
		broken := names[len(names)-1]
		mgr, err := tenantry.New(bench.NewAPI().Config(), tenantry.Options{Namespaces: names})
		require.NoError(t, err)
		require.NoError(t, mgr.Subscribe(tenantry.Subscriber{
			Name: "router",
			Add: func(_ context.Context, t tenantry.Tenant) error {
				if t.Name == broken {
					return errors.New("No Route " + strings.Repeat("x", 1<<20))
				}
				return nil
			},
			Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil },
		}))
		go func() { assert.NoError(t, mgr.Run(t.Context())) }()
		<-mgr.Ready()
		ask := func(query string) (o overview) {
			w := request(Handler(mgr), http.MethodGet, "/overview.json?"+query)
			assert.Less(t, w.Body.Len(), 64<<10)
			require.NoError(t, json.Unmarshal(w.Body.Bytes(), &o))
			return o
		}

		home := shard.Of(broken, 16)
		tile := ask("").Shards[home]
		assert.Equal(t, 1, tile.Unhealthy)
		for query, total := range map[string]int{"": 1, "search=no+route": 1, "search=+TEAM-": len(names), "shard=" + strconv.Itoa(home): tile.Healthy + 1} {
			found := ask(query).Tenants
			assert.Equal(t, total, found.Total, query)
			require.Len(t, found.Rows, min(total, maxRows), query)
			assert.Equal(t, broken, found.Rows[0].Name, query)
		}
		assert.Zero(t, ask("shard=nonsense").Tenants.Total)
	})
}

func TestHandlerOnlyReads(t *testing.T) {
	mgr, err := tenantry.New(bench.NewAPI().Config(), tenantry.Options{Selector: "tenant"})
	require.NoError(t, err)
	h := Handler(mgr)
	for path, contentType := range map[string]string{"/": "text/html", "/page.js": "text/javascript", "/page.css": "text/css", "/overview.json": "application/json"} {
		w := request(h, http.MethodGet, path)
		assert.Equal(t, http.StatusOK, w.Code, path)
		assert.Contains(t, w.Header().Get("Content-Type"), contentType)
		assert.Contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'")
		assert.Equal(t, http.StatusMethodNotAllowed, request(h, http.MethodPost, path).Code, path)
	}
	assert.JSONEq(t, "[]", request(h, http.MethodGet, "/api/v1/tenants").Body.String())
	assert.Equal(t, http.StatusNotFound, request(h, http.MethodGet, "/assets/").Code)
}
