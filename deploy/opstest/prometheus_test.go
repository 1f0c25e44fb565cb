package opstest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const alertsFile = chart + "/files/alerts.yaml"

// A monitor is a Prometheus that scrapes a release's replicas as the job of its name.
type monitor struct {
	*testing.T
	address string
	began   time.Time
}

func (r *release) monitor() monitor {
	var targets []string
	for _, replica := range r.replicas {
		targets = append(targets, replica.address)
	}
	dir := r.TempDir()
	path := filepath.Join(dir, "prometheus.yaml")
	require.NoError(r, os.WriteFile(path, fmt.Appendf(nil, `scrape_configs: [{job_name: %s, scrape_interval: 500ms, static_configs: [{targets: ["%s"]}]}]`,
		r.name, strings.Join(targets, `", "`)), 0o600))
	addresses, err := localcluster.FreeAddresses(1)
	require.NoError(r, err)
	process, err := r.env.Cluster.Spawn("prometheus-"+r.name, tool(r.T, "prometheus", "--config.file="+path, "--storage.tsdb.path="+dir, "--web.listen-address="+addresses[0]))
	require.NoError(r, err)
	r.Cleanup(process.Kill)
	awaitOK(r.T, process, "http://"+addresses[0]+"/-/ready")
	m := monitor{r.T, addresses[0], time.Now()}
	clustertest.Eventually(r, "every replica is scraped", func() bool { return m.holds(fmt.Sprint("sum(up) == ", len(targets))) })
	return m
}

// ask returns how many series an expression has at a time, or over the monitor's life.
func (m monitor) ask(endpoint string, params url.Values) int {
	m.Helper()
	status, body, err := fetch("http://" + m.address + "/api/v1/" + endpoint + "?" + params.Encode())
	require.NoError(m, err)
	require.Equal(m, http.StatusOK, status, "%s: %s", params.Get("query"), body)
	var answer struct {
		Data struct{ Result []json.RawMessage }
	}
	require.NoError(m, json.Unmarshal(body, &answer))
	return len(answer.Data.Result)
}

func (m monitor) holds(expr string) bool { return m.ask("query", url.Values{"query": {expr}}) > 0 }

func (m monitor) hasHeld(expr string) bool {
	return m.ask("query_range", url.Values{"query": {expr}, "start": {fmt.Sprint(m.began.Unix())}, "end": {fmt.Sprint(time.Now().Unix())}, "step": {"1"}}) > 0
}

// alerts returns each alert's condition.
func alerts(t *testing.T) map[string]string {
	data, err := os.ReadFile(alertsFile)
	require.NoError(t, err)
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	require.NoError(t, yaml.Unmarshal(data, &file))
	conditions := map[string]string{}
	for _, rule := range file.Groups[0].Rules {
		conditions[rule.Alert] = rule.Expr
	}
	require.NotEmpty(t, conditions)
	return conditions
}

func TestEveryAlertHasACaseAndARunbookEntry(t *testing.T) {
	const cases = "../alerts_test.yaml"
	output(t, tool(t, "promtool", "test", "rules", cases))
	for path, before := range map[string]string{cases: "alertname: ", "../../docs/daemon/operations.md": "### "} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for name := range alerts(t) {
			assert.Contains(t, string(text), before+name+"\n", path)
		}
	}
}

// panelQueries returns the committed dashboards' queries, with Grafana's variables filled in.
func panelQueries(t *testing.T, job string) (queries []string) {
	paths, err := filepath.Glob(chart + "/files/dashboards/*.json")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		var board struct {
			Panels []struct{ Targets []struct{ Expr string } }
		}
		require.NoError(t, json.Unmarshal(data, &board))
		require.NotEmpty(t, board.Panels)
		for _, panel := range board.Panels {
			require.NotEmpty(t, panel.Targets)
			for _, target := range panel.Targets {
				queries = append(queries, strings.NewReplacer("$job", job, "$__rate_interval", "10s").Replace(target.Expr))
			}
		}
	}
	return queries
}

func TestEveryPanelHasDataUnderChurnAndFaults(t *testing.T) {
	t.Parallel()
	r := install(t, clustertest.Own(t), "panels", provisioning(account, binding("ClusterRole", "view")))
	m := r.monitor()
	names := r.tenants.Create(t, 40)
	r.awaitActive(names...)
	for _, name := range names[:10] {
		r.tenants.Unlabel(t, name)
	}
	grant := r.withholdBind()
	r.tenants.Create(t, 2)
	clustertest.Eventually(t, "the failures are counted", func() bool { return m.holds("sum(tenantry_subscriber_retries_total) > 0") })
	grant()
	require.NoError(t, r.env.Cluster.RestartAPIServer(t.Context()))
	clustertest.Eventually(t, "the restart shows", func() bool { return m.holds("sum(tenantry_source_relists_total) > 0") })

	for _, query := range slices.DeleteFunc(panelQueries(t, r.name), isOfProxy) {
		// A quantile of nothing is NaN, which no comparison passes.
		clustertest.Eventually(t, query+" has data", func() bool { return m.hasHeld("(" + query + ") >= 0") })
	}
	for name, condition := range alerts(t) {
		for _, metric := range regexp.MustCompile(`tenantry_\w+`).FindAllString(condition, -1) {
			assert.True(t, m.holds(metric), "%s reads %s, which has no series", name, metric)
		}
	}
	assert.False(t, m.holds(`{__name__=~"tenantry_.*", namespace!=""}`))
}
