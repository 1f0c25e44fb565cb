package tenantcache

import (
	"context"
	"errors"
	"iter"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry"
)

var team = tenantry.Tenant{Name: "team"}

// joined makes the subscriber's calls by hand, so that a test controls the clock.
func joined(t *testing.T, options Options[string, int], values map[string]int) (*Cache[string, int], *Entries[string, int]) {
	c := &Cache[string, int]{options: options}
	require.NoError(t, c.add(t.Context(), team))
	entries, err := c.For(team.Name)
	require.NoError(t, err)
	for key, value := range values {
		require.NoError(t, entries.Put(key, value))
	}
	return c, entries
}

func TestUseKeepsAnEntryFromExpiring(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, entries := joined(t, Options[string, int]{MaxIdle: time.Minute}, map[string]int{"idle": 1, "read": 2, "written": 3, "raced": 4})
		time.Sleep(59 * time.Second)
		require.NoError(t, c.expire(t.Context(), team))
		assert.Len(t, maps.Collect(entries.All()), 4)
		entries.Get("read")
		require.NoError(t, entries.Put("written", 5))
		actual, found, err := entries.GetOrPut("raced", 6)
		require.NoError(t, err)
		assert.True(t, found)
		assert.Equal(t, 4, actual)

		time.Sleep(time.Second)
		require.NoError(t, c.expire(t.Context(), team))
		assert.Equal(t, map[string]int{"read": 2, "written": 5, "raced": 4}, maps.Collect(entries.All()))
	})
}

func TestFailedExpiryIsRepeatedAloneAndNeverLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, errBusy := map[string]int{}, errors.New("busy")
		var dropped map[string]int
		c, _ := joined(t, Options[string, int]{
			MaxIdle: time.Minute,
			OnExpire: func(_ context.Context, _ tenantry.Tenant, key string, _ int) error {
				calls[key]++
				switch {
				case key == "panics once" && calls[key] == 1:
					panic("bug")
				case key == "fails":
					return errBusy
				}
				return nil
			},
			OnDrop: func(_ context.Context, _ tenantry.Tenant, _ tenantry.Reason, left iter.Seq2[string, int]) {
				dropped = maps.Collect(left)
			},
		}, map[string]int{"fine": 1, "panics once": 2, "fails": 3})
		time.Sleep(time.Minute)

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, c.expire(ended, team), context.Canceled)
		assert.Empty(t, calls)
		assert.Panics(t, func() { _ = c.expire(t.Context(), team) })
		for range 2 {
			require.ErrorIs(t, c.expire(t.Context(), team), errBusy)
		}
		assert.Equal(t, 1, calls["fine"])
		assert.Equal(t, 2, calls["panics once"])
		assert.GreaterOrEqual(t, calls["fails"], 2)

		require.NoError(t, c.remove(t.Context(), team, tenantry.Deselected))
		assert.Equal(t, map[string]int{"fails": 3}, dropped)
	})
}

func TestRepeatedAddKeepsTheEntries(t *testing.T) {
	c, _ := joined(t, Options[string, int]{}, map[string]int{"k": 1})
	require.NoError(t, c.add(t.Context(), team))
	entries, err := c.For(team.Name)
	require.NoError(t, err)
	value, ok := entries.Delete("k")
	assert.True(t, ok)
	assert.Equal(t, 1, value)
	assert.Zero(t, entries.Len())
}

func TestEveryAcceptedWriteIsDropped(t *testing.T) {
	var accepted, dropped atomic.Int64
	c := &Cache[int, int]{options: Options[int, int]{
		OnDrop: func(_ context.Context, _ tenantry.Tenant, _ tenantry.Reason, left iter.Seq2[int, int]) {
			dropped.Add(int64(len(maps.Collect(left))))
		},
	}}
	for range 50 {
		require.NoError(t, c.add(t.Context(), team))
		entries, err := c.For(team.Name)
		require.NoError(t, err)
		var writers sync.WaitGroup
		for writer := range 4 {
			writers.Go(func() {
				for key := range 100 {
					if writer == 0 && key == 50 {
						assert.NoError(t, c.remove(t.Context(), team, tenantry.Deselected))
					}
					if _, found, err := entries.GetOrPut(key, writer); err == nil && !found {
						accepted.Add(1)
					}
				}
			})
		}
		writers.Wait()
	}
	assert.Positive(t, accepted.Load())
	assert.Equal(t, accepted.Load(), dropped.Load())
}
