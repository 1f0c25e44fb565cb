package leaktest

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMain(m *testing.M) { Main(m) }

// spy is a test whose end and verdict can be observed.
type spy struct {
	testing.TB
	end    func()
	failed bool
}

func (s *spy) Cleanup(fn func()) { s.end = fn }
func (s *spy) Error(...any)      { s.failed = true }

func TestCheckFailsOnlyForGoroutinesThatTheTestLeft(t *testing.T) {
	stop := make(chan struct{})
	defer close(stop)
	leaky, clean := &spy{TB: t}, &spy{TB: t}
	Check(leaky)
	go func() { <-stop }()
	Check(clean)
	leaky.end()
	clean.end()
	assert.True(t, leaky.failed)
	assert.False(t, clean.failed)
}
