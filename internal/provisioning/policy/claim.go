package policy

import (
	"slices"
	"time"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

const (
	// AbandonedAfter is how long the newest config may give no sign of life before an older one takes over.
	AbandonedAfter = 30 * time.Second
	// beatEvery is how often the newest gives one.
	beatEvery = 4 * time.Second
	// announceEvery is how often a superseded process says that it still runs.
	announceEvery = time.Minute
)

// A Claim is one process's standing among those of its name. The config of the process
// that started last is the newest, so a roll-back is a newer config too.
//
// An older one takes over again if the newest has gone, as after a rollout that was
// undone. Signs of life are written only while there is such a rival.
type Claim struct {
	Superseded bool

	started    bool
	generation int // of the record, as last seen
	beat       int
	beatAt     time.Time // when beat was first seen, or when it was last written
	rival      time.Time // the record's RivalAt
	rivalSeen  time.Time // when that last changed
}

// Wins reports whether Next would make config the newest, in place of another.
func (c Claim) Wins(r *Record, config Config, now time.Time) bool {
	switch {
	case r.Config == config:
		return false
	case !c.started, r.Generation == 0:
		return true
	case c.Superseded:
		return r.Generation == c.generation && r.Beat == c.beat && now.Sub(c.beatAt) >= AbandonedAfter
	}
	return false
}

// Next returns the standing after reading r, and changes r to match. It never compares two clocks.
func (c Claim) Next(r *Record, config Config, now time.Time) Claim {
	next := Claim{started: true, generation: r.Generation, beat: r.Beat, beatAt: c.beatAt, rivalSeen: c.rivalSeen}
	if !r.RivalAt.Equal(c.rival) {
		next.rivalSeen = now
	}
	switch {
	case c.Wins(r, config, now):
		r.install(config, now)
	case r.Config != config:
		next.Superseded = true
		if !c.Superseded || r.Beat != c.beat || r.Generation != c.generation {
			next.beatAt = now
		}
		if !c.Superseded || r.RivalAt.IsZero() || now.Sub(next.rivalSeen) >= announceEvery {
			r.RivalAt, next.rivalSeen = now.UTC(), now
		}
	case r.RivalAt.IsZero():
	case now.Sub(next.rivalSeen) >= 2*announceEvery:
		r.RivalAt = time.Time{}
	case now.Sub(c.beatAt) >= beatEvery:
		r.Beat++
		next.beatAt = now
	}
	next.rival = r.RivalAt
	return next
}

func (r *Record) install(config Config, now time.Time) {
	old := r.Config
	if old.MaxDeletes != 0 && config.MaxDeletes == 0 && old.Objects != config.Objects {
		r.EarlierLimit, r.EarlierUntil = old.MaxDeletes, now.UTC().Add(window)
	}
	if old.Objects != config.Objects || old.Tenants != config.Tenants {
		r.Approved = nil // they were given for what another config wanted
	}
	r.Config, r.Generation, r.Keeping = config, r.Generation+1, r.Keeping || config.Keep
}

// Enlist notes which manifests are new, once the gate's config is the record's.
func (g Gate) Enlist(r *Record) {
	if r.AgesOf == g.Config.Objects {
		return
	}
	arrival, ages := plan.New, map[string]plan.Age{}
	for id := range r.Ages {
		if !slices.Contains(g.Manifests, id) {
			arrival = plan.Successor
		}
	}
	for _, id := range g.Manifests {
		ages[id] = map[plan.Age]plan.Age{"": arrival, plan.New: plan.Old, plan.Old: plan.Old, plan.Successor: plan.Successor}[r.Ages[id]]
	}
	r.Ages, r.AgesOf = ages, g.Config.Objects
}
