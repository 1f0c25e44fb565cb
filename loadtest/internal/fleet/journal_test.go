package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOverlapsAreFoundOnlyBetweenRunningReplicas(t *testing.T) {
	t.Parallel()
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	a := func(kind Kind, second int64, epoch uint64) Event {
		return Event{Kind: kind, At: at(second), Replica: "a", Tenant: "t", Epoch: epoch}
	}
	for name, c := range map[string]struct {
		events []Event
		died   int64
		pause  pause
		want   int
	}{
		"a clean hand-over":          {events: []Event{a(began, 1, 1), a(ended, 9, 1)}},
		"a late end":                 {events: []Event{a(began, 1, 1), a(ended, 11, 1)}, want: 1},
		"no end":                     {events: []Event{a(began, 1, 1)}, want: 1},
		"a write after the end":      {events: []Event{a(began, 1, 1), a(ended, 9, 1), a(Requested, 12, 0)}, want: 1},
		"a handler after the end":    {events: []Event{a(handled, 12, 0)}, want: 1},
		"killed in time":             {events: []Event{a(began, 1, 1)}, died: 9},
		"killed too late":            {events: []Event{a(began, 1, 1)}, died: 11, want: 1},
		"paused":                     {events: []Event{a(began, 1, 1), a(Requested, 12, 0), a(ended, 13, 1)}, pause: pause{"a", at(5), at(14), 2}},
		"paused too late":            {events: []Event{a(began, 1, 1), a(ended, 13, 1)}, pause: pause{"a", at(11), at(14), 2}, want: 1},
		"a new epoch after a pause":  {events: []Event{a(began, 13, 3)}, pause: pause{"a", at(5), at(14), 2}, want: 1},
		"a write long after a pause": {events: []Event{a(Requested, 15, 0)}, pause: pause{"a", at(5), at(14), 2}, want: 1},
	} {
		var j Journal
		j.add(Event{Kind: began, At: at(10), Replica: "b", Tenant: "t", Epoch: 2})
		for _, e := range c.events {
			j.add(e)
		}
		if c.died > 0 {
			j.died("a", at(c.died))
		}
		j.paused(c.pause)
		assert.Len(t, j.Overlaps(), c.want, name)
	}
}
