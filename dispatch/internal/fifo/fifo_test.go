package fifo

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestQueueKeepsOrderAndHoldsNothingWhenEmpty(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q Queue[int]
		pushed, popped := 0, 0
		for _, push := range rapid.SliceOf(rapid.Bool()).Draw(t, "push or pop") {
			if push {
				pushed++
				q.Push(pushed)
				require.Equal(t, popped+1, q.Peek())
			} else if item, ok := q.Pop(); ok {
				popped++
				require.Equal(t, popped, item)
			}
			require.Equal(t, pushed-popped, q.Len())
			require.Equal(t, pushed == popped, q.items == nil)
		}
	})
}
