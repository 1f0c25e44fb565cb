package lease

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func count(owners []string) map[string]int {
	n := map[string]int{}
	for _, owner := range owners {
		n[owner]++
	}
	return n
}

func TestSharesAreEvenAndOnlyWhatMustMoveDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringMatching(`[a-h]`)
		replicas := rapid.SliceOfNDistinct(name, 1, 8, rapid.ID).Draw(t, "replicas")
		holders := rapid.SliceOfN(rapid.OneOf(name, rapid.Just("")), 1, 40).Draw(t, "holders")
		owners := assign(holders, replicas)

		base, extra := len(holders)/len(replicas), len(holders)%len(replicas)
		held, owned, couldStay := count(holders), count(owners), 0
		require.NotContains(t, owners, "")
		for _, replica := range replicas {
			require.Contains(t, []int{base, base + 1}, owned[replica])
			couldStay += min(held[replica], base)
			if held[replica] > base && extra > 0 {
				couldStay++
				extra--
			}
		}
		stayed := 0
		for shard := range owners {
			if owners[shard] == holders[shard] {
				stayed++
			}
		}
		require.Equal(t, couldStay, stayed)

		// Replicas act at their own pace, and must agree at every point on the way.
		for !slices.Equal(holders, owners) {
			var pending []int
			for shard := range owners {
				if holders[shard] != owners[shard] {
					pending = append(pending, shard)
				}
			}
			if shard := rapid.SampledFrom(pending).Draw(t, "next"); holders[shard] == "" {
				holders[shard] = owners[shard]
			} else {
				holders[shard] = ""
			}
			require.Equal(t, owners, assign(holders, replicas))
		}
	})
}
