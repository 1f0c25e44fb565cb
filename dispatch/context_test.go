package dispatch

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestContextAgreesWithTheStandardOneWheneverItIsFirstUsed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			type key struct{}
			parent, endParent := context.WithCancel(context.WithValue(context.Background(), key{}, "value"))
			defer endParent()
			var deadline time.Time
			standard, cancel := context.WithCancel(parent)
			defer cancel()
			if rapid.Bool().Draw(t, "has a deadline") {
				deadline = time.Now().Add(time.Second)
				var release context.CancelFunc
				standard, release = context.WithDeadline(standard, deadline)
				defer release()
			}
			lazy := NewContext(parent, deadline)
			defer lazy.Cancel()
			look := func() {
				synctest.Wait()
				require.Equal(t, standard.Err(), lazy.Err())
				require.Equal(t, "value", lazy.Value(key{}))
				at, has := lazy.Deadline()
				require.Equal(t, !deadline.IsZero(), has)
				require.Equal(t, deadline, at)
			}
			if rapid.Bool().Draw(t, "used early") {
				look()
			}
			end := rapid.SampledFrom([]string{"nothing", "Cancel", "parent", "time", "Cancel, then time"}).Draw(t, "end")
			switch end {
			case "Cancel", "Cancel, then time":
				cancel()
				lazy.Cancel()
			case "parent":
				endParent()
			}
			if end == "time" || end == "Cancel, then time" {
				time.Sleep(2 * time.Second)
			}
			look()
			require.Equal(t, end == "Cancel" || end == "Cancel, then time", lazy.Cancelled())
		})
	})
}

func TestDerivedContextsEndWithItAndNeedNoGoroutine(t *testing.T) {
	const children = 100
	ctx := NewContext(context.Background(), time.Time{})
	before := runtime.NumGoroutine()
	var derived []context.Context
	for range children {
		child, cancel := context.WithCancel(ctx)
		t.Cleanup(cancel)
		derived = append(derived, child)
	}
	assert.Less(t, runtime.NumGoroutine()-before, children/2)
	ctx.Cancel()
	for _, child := range derived {
		require.ErrorIs(t, child.Err(), context.Canceled)
	}
}
