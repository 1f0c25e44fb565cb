package pace

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// fight repeats one write to each target as fast as is allowed, and counts the writes.
func fight(targets int, lasting time.Duration) (writes int) {
	p, start := New[int, string](), time.Now()
	for now := start; now.Sub(start) < lasting; now = now.Add(100 * time.Millisecond) {
		for target := range targets {
			if p.Delay(target, "same", now) == 0 {
				p.Wrote(target, "same", now)
				writes++
			}
		}
	}
	return writes
}

func TestAWriteThatIsUndoneSlowsDown(t *testing.T) {
	assert.Equal(t, burst, fight(1, every/2))
	assert.Equal(t, burst+5, fight(1, time.Minute))
}

func TestAFightOverManyTargetsIsBoundedAsAWhole(t *testing.T) {
	const targets, seconds = 1000, 9
	assert.LessOrEqual(t, fight(targets, seconds*time.Second), sharedFrom*targets+sharedBurst+seconds*sharedRate)
}

func TestWritesThatDifferAreNotPaced(t *testing.T) {
	p, now := New[string, int](), time.Now()
	for i := range 10 * burst {
		assert.Zero(t, p.Delay("target", i%2, now))
		p.Wrote("target", i%2, now)
	}
}
