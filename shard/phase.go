package shard

import "slices"

// Phase is where a tenant is in its lifecycle.
type Phase string

// The phases. Package tenantry documents them.
const (
	Discovered    Phase = "discovered"
	Registering   Phase = "registering"
	Active        Phase = "active"
	Failed        Phase = "failed"
	Deregistering Phase = "deregistering"
	Removed       Phase = "removed"
)

// transitions is the lifecycle. No other change of phase happens.
var transitions = map[Phase][]Phase{
	Discovered:    {Registering, Removed},
	Registering:   {Active, Failed, Deregistering},
	Failed:        {Active, Deregistering},
	Active:        {Deregistering},
	Deregistering: {Removed},
}

func (p Phase) leadsTo(next Phase) bool { return slices.Contains(transitions[p], next) }
