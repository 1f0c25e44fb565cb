package store

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestTableAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.StringMatching(`[a-l]`)
		got, want := NewTable[int](rapid.IntRange(0, 2*fewNames).Draw(t, "size")), map[string]int{}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				for _, name := range rapid.SliceOf(names).Draw(t, "names") {
					want[name]++
					got.Set(name, want[name])
				}
			},
			"delete while visiting": func(t *rapid.T) {
				doomed, visited, before := rapid.MapOf(names, rapid.Just(true)).Draw(t, "names"), map[string]int{}, maps.Clone(want)
				for name, value := range got.All() {
					if visited[name] += value; doomed[name] {
						got.Delete(name)
						delete(want, name)
					}
				}
				require.Equal(t, before, visited)
			},
			"": func(t *rapid.T) {
				name := names.Draw(t, "name")
				require.Equal(t, want[name], got.Get(name))
				require.Equal(t, want, maps.Collect(got.All()))
				require.Len(t, want, got.Len())
			},
		})
	})
}
