package resync

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// queue lines loads up at a gate, and returns the classes in order of admission.
func queue(ctx context.Context, g *Gate, classes ...Class) chan Class {
	admitted := make(chan Class, len(classes))
	for _, class := range classes {
		go func() {
			if g.Enter(ctx, class) == nil {
				admitted <- class
			}
		}()
		synctest.Wait()
	}
	return admitted
}

func many(class Class, n int) []Class { return slices.Repeat([]Class{class}, n) }

func TestJoinersGoBeforeRelists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(4)
		queue(t.Context(), g, many(Relist, 4)...)
		admitted := queue(t.Context(), g, Relist, Relist, Join, Join)
		for _, want := range []Class{Join, Join, Relist} {
			g.Leave(Relist, false)
			assert.Equal(t, want, <-admitted)
		}
	})
}

func TestRelistsKeepAQuarterOfTheGate(t *testing.T) {
	for _, slots := range []int{1, 3, 4, 16} {
		synctest.Test(t, func(t *testing.T) {
			g := NewGate(slots)
			admitted := queue(t.Context(), g, slices.Concat(many(Join, 200), many(Relist, 200))...)
			relists := 0
			for range 160 {
				class := <-admitted
				if class == Relist {
					relists++
				}
				g.Leave(class, false)
				synctest.Wait()
			}
			assert.InDelta(t, 40, relists, 4, "with %d slots", slots)
		})
	}
}

func TestThrottlingNarrowsTheGateUntilLoadsSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(16)
		load := func(throttled bool) int {
			require.NoError(t, g.Enter(t.Context(), Join))
			g.Leave(Join, throttled)
			_, _, width := g.Use()
			return width
		}
		for _, want := range []int{8, 4, 2, 1, 1} {
			assert.Equal(t, []int{want, want, want}, []int{load(true), load(true), load(false)}, "one burst counts once")
			time.Sleep(narrowEvery)
		}
		for want := 2; want < 20; want++ {
			assert.Equal(t, min(want, 16), load(false))
		}
	})
}

func TestGateIsBoundedAndLosesNoSlotToCancellation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			slots := rapid.IntRange(1, 6).Draw(t, "slots")
			g, admitted := NewGate(slots), make(chan Class, 100)
			ctx, cancelAll := context.WithCancel(context.Background())
			defer cancelAll()
			var cancels []context.CancelFunc
			for range 60 {
				before := len(admitted)
				if rapid.IntRange(0, 2).Draw(t, "action") > 0 {
					ctx, cancel := context.WithCancel(ctx)
					cancels = append(cancels, cancel)
					class := rapid.SampledFrom([]Class{Join, Relist}).Draw(t, "class")
					go func() {
						if g.Enter(ctx, class) == nil {
							admitted <- class
						}
					}()
				} else if before > 0 {
					// Both at once, so that a load can be admitted as it gives up.
					cancels[rapid.IntRange(0, len(cancels)-1).Draw(t, "cancelled")]()
					g.Leave(<-admitted, rapid.Bool().Draw(t, "throttled"))
					before--
				}
				time.Sleep(300 * time.Millisecond)
				inFlight, waiting, width := g.Use()
				require.Len(t, admitted, inFlight)
				require.LessOrEqual(t, inFlight, min(slots, max(width, before)))
				require.True(t, waiting == 0 || inFlight >= width, "a load waits beside a free slot")
			}
			cancelAll()
			synctest.Wait()
			_, waiting, _ := g.Use()
			require.Zero(t, waiting)
		})
	})
}
