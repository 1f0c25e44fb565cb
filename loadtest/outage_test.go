package loadtest

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantry/tenantry/loadtest/internal/contender"
)

func TestUnfinishedPeerGivesOnlyABound(t *testing.T) {
	var results recoveries
	results.add(contender.TenantryNamespaced, recovery{fresh: 6 * time.Second, finished: true})
	results.add(contender.TenantryCluster, recovery{fresh: time.Minute})
	assert.True(t, math.IsNaN(results.targets()[0].Value), "Tenantry's own unfinished run is no figure")
	assert.True(t, math.IsNaN(results.targets()[1].Value), "no peer has run")

	results.add(contender.PerNamespaceList, recovery{fresh: time.Minute})
	assert.Equal(t, 0.1, results.targets()[1].Value)
	assert.Contains(t, results.targets()[1].Name, "bound")

	results.add(contender.PerNamespaceStreaming, recovery{fresh: 12 * time.Second, finished: true})
	assert.Equal(t, 0.5, results.targets()[1].Value)
	assert.NotContains(t, results.targets()[1].Name, "bound")
}
