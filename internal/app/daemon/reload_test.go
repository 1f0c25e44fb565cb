package daemon

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestConfigWaitsForItsRightsOnlySoLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, lacks := &reloader{target: &tenantsOnly{}}, []string{"a right"}
		assert.False(t, r.wait(nil))
		assert.True(t, r.wait(lacks))
		<-time.After(rightsGrace - time.Second)
		assert.True(t, r.wait(lacks))
		<-time.After(time.Second)
		assert.False(t, r.wait(lacks))
		r.report(nil)
		assert.True(t, r.wait(lacks), "the next config has its own time")
	})
}
