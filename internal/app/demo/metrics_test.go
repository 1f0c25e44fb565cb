package demo

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const withoutLeaks = `# TYPE tenantry_tenants gauge
tenantry_tenants{phase="active",shard="10"} 7
tenantry_tenants{phase="active",shard="2"} 5
tenantry_tenants{phase="failed",shard="2"} 1
# TYPE tenantry_api_requests_total counter
tenantry_api_requests_total{code="200",verb="patch"} 30
tenantry_api_requests_total{code="409",verb="patch"} 2
# TYPE tenantry_source_watches gauge
tenantry_source_watches{source="a"} 1
tenantry_source_watches{source="b"} 2
# TYPE go_goroutines gauge
go_goroutines 40
`

func TestSummaryShowsWhatWasScraped(t *testing.T) {
	m, err := parseMetrics(strings.NewReader(withoutLeaks + "# TYPE tenantry_leaks gauge\ntenantry_leaks 4\n"))
	require.NoError(t, err)
	assert.Equal(t, 13, m.tenants)

	text := summary{after: m}.render()
	for _, row := range []string{`Active tenants\W+12 `, `per shard\W+5 7 `, `patch: 32`, `200: 30, 409: 2`, `Watches.* 3 after`, `Leaks\W+4 `} {
		assert.Regexp(t, row, text)
	}
}

func TestAbsentMetricIsNotAZero(t *testing.T) {
	_, err := parseMetrics(strings.NewReader(withoutLeaks))
	assert.ErrorContains(t, err, "lacks tenantry_leaks")
}
