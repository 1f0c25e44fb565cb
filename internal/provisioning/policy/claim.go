package policy

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

const (
	// AbandonedAfter is how long a process may give no sign of life, while another looks, before it counts as gone.
	AbandonedAfter = 30 * time.Second
	// blindAfter is a pause between two looks in which the server may have been away, for everybody.
	blindAfter = 12 * time.Second
	// Signs of life come every beatEvery, but only while somebody asks for them, which is repeated every askEvery.
	beatEvery = 4 * time.Second
	askEvery  = time.Minute
	// crowded is the number of entries at which those that crashes have left are cleared, though no config differs.
	crowded = 64
	// unlisted stands for a process of an earlier release, which has put its config in force and does not list itself.
	unlisted = "an earlier release"
)

// A Process is one entry in the record's list of those that run.
type Process struct {
	Config  uint64 `json:"config,string"`     // a hash
	Beat    int    `json:"beat,omitempty"`    // grows with each sign of life
	Refused string `json:"refused,omitempty"` // why it goes on with an earlier config than it was given
}

func (c Config) hash() uint64 {
	text, _ := json.Marshal(c) // it is plain data
	return xxhash.Sum64(text)
}

// A Claim is one process's place among those of its name. While their configs differ, nobody can tell which is
// meant, so none prunes. With Leases each serves its own shards meanwhile. Without them, the last to become ready writes.
type Claim struct {
	ID      string
	Sharded bool // Leases divide the tenants
	Ready   bool
	Refused string

	Contested  bool // a process with another config runs
	Superseded bool // and it is the one that writes
	Installs   bool // this step has made our config the record's
	Reselects  bool // it serves another choice of tenants than the record's config, which no census has judged

	listed                    bool
	heard                     map[string]heard
	lookedAt, beatAt, askedAt time.Time // by our own clock
	asked                     time.Time // the record's RivalAt
}

type heard struct {
	beat int
	at   time.Time
}

// Next returns the claim after reading r, and changes r to match. It never compares two clocks.
func (c Claim) Next(r *Record, config Config, now time.Time) Claim {
	own := config.hash()
	if c.listed && r.Config != config && r.Installed != r.Generation {
		r.Processes = with(r.Processes, unlisted, Process{Config: r.Config.hash(), Beat: r.Beat})
	}
	c.listen(r, now)
	rest := maps.Clone(r.Processes)
	delete(rest, c.ID)
	others := slices.Collect(maps.Values(rest))
	c.Contested = slices.ContainsFunc(others, func(p Process) bool { return p.Config != own })
	if c.Installs = false; c.Contested && !c.Ready && !c.listed {
		c.Superseded = true // and the others notice nothing
		return c
	}
	inForce := r.Config.hash()
	orphaned := !slices.ContainsFunc(others, func(p Process) bool { return p.Config == inForce })
	if c.Installs = r.Config != config && (!c.Contested || !c.Sharded && (!c.listed || orphaned)); c.Installs {
		r.install(config, now)
		r.Unsure = r.Unsure || c.Reselects // the wrong tenants may have been provisioned by now
	}
	if r.Config == config {
		r.Installed = r.Generation
	}
	c.Ready, c.listed, c.Superseded, c.Reselects = true, true, r.Config != config && !c.Sharded, r.Config.Tenants != config.Tenants && c.Sharded
	// A process that was killed must not go on reporting a config that it had refused.
	c.signal(r, own, c.Contested || len(others) > crowded || slices.ContainsFunc(others, func(p Process) bool { return p.Refused != c.Refused }), now)
	return c
}

// listen takes the processes that are silent off the list.
func (c *Claim) listen(r *Record, now time.Time) {
	last := c.heard
	if r.RivalAt.IsZero() || now.Sub(c.lookedAt) > blindAfter {
		last = nil
	}
	c.heard, c.lookedAt = map[string]heard{}, now
	maps.DeleteFunc(r.Processes, func(id string, p Process) bool {
		h, known := last[id]
		if !known || h.beat != p.Beat {
			h = heard{p.Beat, now}
		}
		c.heard[id] = h
		return id != c.ID && !r.RivalAt.IsZero() && now.Sub(h.at) >= AbandonedAfter
	})
}

// signal lists this process, asks for signs of life if they are needed, and gives one if they are asked for.
func (c *Claim) signal(r *Record, config uint64, needed bool, now time.Time) {
	if !r.RivalAt.Equal(c.asked) {
		c.askedAt = now
	}
	switch age := now.Sub(c.askedAt); {
	case needed && (r.RivalAt.IsZero() || age >= askEvery):
		r.RivalAt, c.askedAt = now.UTC(), now
	case !needed && age >= 2*askEvery:
		r.RivalAt = time.Time{}
	}
	self := Process{config, r.Processes[c.ID].Beat, c.Refused}
	if c.asked = r.RivalAt; !r.RivalAt.IsZero() && now.Sub(c.beatAt) >= beatEvery {
		if self.Beat, c.beatAt = self.Beat+1, now; r.Config.hash() == config {
			r.Beat++
		}
	}
	r.Processes = with(r.Processes, c.ID, self)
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

// Enlist notes which manifests are new, once the guard's config is the record's.
func (g Guard) Enlist(r *Record) {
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
