package informers

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestTableAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.StringMatching(`[a-l]`)
		got, want := newTable[int](rapid.IntRange(0, 2*fewNames).Draw(t, "size")), map[string]int{}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				for _, name := range rapid.SliceOf(names).Draw(t, "names") {
					want[name]++
					got.set(name, want[name])
				}
			},
			"delete while visiting": func(t *rapid.T) {
				doomed, visited, before := rapid.MapOf(names, rapid.Just(true)).Draw(t, "names"), map[string]int{}, maps.Clone(want)
				for name, value := range got.all() {
					if visited[name] += value; doomed[name] {
						got.delete(name)
						delete(want, name)
					}
				}
				require.Equal(t, before, visited)
			},
			"": func(t *rapid.T) {
				name := names.Draw(t, "name")
				require.Equal(t, want[name], got.get(name))
				require.Equal(t, want, maps.Collect(got.all()))
				require.Len(t, want, got.len())
			},
		})
	})
}
