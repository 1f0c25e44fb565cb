// Package feed lists and watches a resource and hands the objects over still
// encoded. Every load passes the gate, and every failure is paced here.
package feed

import (
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/resync"
)

// Env is what the feeds of one manager share.
type Env struct {
	Client  *client.Client
	Gate    *resync.Gate
	Budget  *dispatch.Budget
	Metrics *metrics.Metrics
	Log     logr.Logger

	witnesses witnesses
	filters   filters

	mu       sync.Mutex // guards running and revision
	running  map[*Feed]struct{}
	revision *revision // the latest
}

// State describes a running feed.
type State struct {
	Source   string
	Tenant   string // empty if it serves all
	Watching bool
	Down     time.Duration // since the watch was last open, if it is not
}

// States describes every running feed.
func (e *Env) States() []State {
	e.mu.Lock()
	defer e.mu.Unlock()
	states := make([]State, 0, len(e.running))
	for f := range e.running {
		state := State{Source: f.query.Source, Tenant: f.query.tenant(), Watching: true}
		if since := f.downSince.Load(); since != 0 {
			state.Watching, state.Down = false, time.Since(time.Unix(0, since))
		}
		states = append(states, state)
	}
	return states
}

func (e *Env) track(f *Feed) {
	e.Client.Follow(e.doubt)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.running == nil {
		e.running = map[*Feed]struct{}{}
	}
	e.running[f] = struct{}{}
}

func (e *Env) untrack(f *Feed) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.running, f)
}
