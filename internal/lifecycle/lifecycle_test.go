package lifecycle

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/leak/leaktest"
	"github.com/tenantry/tenantry/shard"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func subscriber(name string, after ...string) *part.Part {
	return &part.Part{Name: name, Stage: part.Subscribe, After: after}
}

func newParts() *Parts {
	return NewParts(shard.NewTable(shard.Config{Shards: 1, Workers: 1, Budget: dispatch.NewBudget(), Metrics: metrics.New(), Log: logr.Discard()}))
}

func TestAnOrderThatCannotBeMetIsRefused(t *testing.T) {
	early := &part.Part{Name: "a", Stage: part.Grant, After: []string{"b"}}
	for want, parts := range map[string][]*part.Part{
		"cycle: a -> a":           {subscriber("a", "a")},
		"cycle: a -> b -> c -> a": {subscriber("a", "b"), subscriber("b", "c"), subscriber("c", "a")},
		`"a" is BeforeCaches`:     {early, subscriber("b")},
		`"a" is already in use`:   {subscriber("a"), subscriber("a")},
	} {
		all, last := newParts(), len(parts)-1
		for _, p := range parts[:last] {
			require.NoError(t, all.Add(p), want)
		}
		require.ErrorContains(t, all.Add(parts[last]), want)
		assert.Len(t, all.Subscribers(), last, "a refused part is not kept")
	}
}

func TestTwoPathsToOnePartAreNoCycle(t *testing.T) {
	assert.NoError(t, checkOrder([]*part.Part{subscriber("a", "b", "c"), subscriber("b", "d"), subscriber("c", "d"), subscriber("d")}, true))
}

func TestANameMayBeMissingOnlyBeforeTheStart(t *testing.T) {
	all := newParts()
	require.NoError(t, all.Add(subscriber("a", "b")))
	require.ErrorContains(t, all.Begin(), `"b", which is not subscribed`)
	require.NoError(t, all.Add(subscriber("b")))
	require.NoError(t, all.Begin())
	require.ErrorContains(t, all.Add(subscriber("c", "d")), `"d", which is not subscribed`)
	require.ErrorContains(t, all.Begin(), "already called")
	all.End()
	assert.ErrorIs(t, all.Add(subscriber("e")), errStopped)
}

func TestASubscriberStaysWhileAnotherFollowsIt(t *testing.T) {
	all := newParts()
	require.NoError(t, all.Add(subscriber("a")))
	require.NoError(t, all.Add(subscriber("b", "a")))
	require.ErrorContains(t, all.Unsubscribe("a"), "unsubscribe it first")
	require.NoError(t, all.Unsubscribe("b"))
	require.NoError(t, all.Unsubscribe("a"))
	require.ErrorContains(t, all.Unsubscribe("a"), "no subscriber")
	assert.NoError(t, all.Add(subscriber("a")), "its name is free again")
}

func TestServicesRunFromTheStartToTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var services Services
		var running atomic.Int32
		service := func(ctx context.Context) {
			running.Add(1)
			<-ctx.Done()
			running.Add(-1)
		}
		require.True(t, services.Go(service))
		synctest.Wait()
		assert.Zero(t, running.Load())

		ctx, cancel := context.WithCancel(t.Context())
		group := services.Start(ctx)
		require.True(t, services.Go(service))
		synctest.Wait()
		assert.EqualValues(t, 2, running.Load())

		cancel()
		assert.False(t, services.Go(service))
		assert.True(t, group.Wait(t.Context()))
		assert.Zero(t, running.Load())
		assert.NoError(t, services.Values().Err())
	})
}
