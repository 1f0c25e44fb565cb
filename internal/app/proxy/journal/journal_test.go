package journal

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAVersionIsFoundOnlyAtTheOnePlaceWhereReadersGotIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var j Journal[int]
		held, version := map[uint64]map[Place]bool{}, rapid.Uint64Range(1, 30)
		hand := func(v uint64) {
			if held[v] == nil {
				held[v] = map[Place]bool{}
			}
			held[v][j.Head()] = true
		}
		t.Repeat(map[string]func(*rapid.T){
			"change": func(t *rapid.T) {
				v := version.Draw(t, "version")
				j.Append(0, v, 1, time.Unix(int64(j.Head()), 0))
				hand(v)
			},
			"list":  func(t *rapid.T) { j.Reach(version.Draw(t, "version")) },
			"trim":  func(*rapid.T) { j.Trim(time.Unix(int64(j.Head())-2, 0)) },
			"break": func(*rapid.T) { j.Break() },
			"mark": func(t *rapid.T) {
				v := j.Mark()
				hand(v)
				place, ok := j.Find(v)
				require.True(t, ok)
				require.Equal(t, j.Head(), place)
			},
			"": func(t *rapid.T) {
				for v, places := range held {
					if place, ok := j.Find(v); ok {
						require.Equal(t, map[Place]bool{place: true}, places, "version %d", v)
						_, ok = j.Read(place, 1)
						require.True(t, ok)
					}
				}
			},
		})
	})
}

func TestAReaderThatFallsBehindHoldsNothing(t *testing.T) {
	var j Journal[int]
	for version := range uint64(20) {
		j.Append(0, version+1, MaxBytes/10, time.Now())
	}
	_, ok := j.Read(0, 1)
	require.False(t, ok)
	require.Len(t, j.entries, 10)
}
