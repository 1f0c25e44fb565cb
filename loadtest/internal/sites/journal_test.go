package sites

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyOneTenantOnTwoReplicasIsAnOverlap(t *testing.T) {
	var j journal
	add := func(tenant string, replica, from, to int) {
		j.add(span{Namespace: tenant, replica: replica, From: time.Unix(int64(from), 0), To: time.Unix(int64(to), 0)})
	}
	add("a", 1, 0, 10)
	add("a", 1, 2, 3)
	add("b", 2, 1, 9)
	add("b", 1, 9, 12)
	add("a", 2, 5, 6)
	overlaps, handOvers := j.Overlaps()
	assert.Equal(t, 1.0, overlaps)
	assert.Equal(t, 2, handOvers)
}
