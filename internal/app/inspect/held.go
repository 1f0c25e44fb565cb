package inspect

import (
	"maps"
	"slices"

	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

// A Record is what one component's provisioning has stored, and where.
type Record struct {
	*policy.Record
	Component, Namespace string
}

// Held is the deletions that one record holds for one cause.
type Held struct {
	Component       string         `json:"component"`
	RecordNamespace string         `json:"recordNamespace"`
	Count           int            `json:"count"`
	Cause           policy.Cause   `json:"cause"`
	Message         string         `json:"message"`
	Namespaces      map[string]int `json:"namespaces"` // the count in each
}

// Holds sums up the record's holds, in order of cause.
func (r Record) Holds() []Held {
	byCause := map[policy.Cause]map[string]int{}
	for namespace, hold := range r.Held {
		if byCause[hold.Cause] == nil {
			byCause[hold.Cause] = map[string]int{}
		}
		byCause[hold.Cause][namespace] = hold.Count
	}
	var all []Held
	for _, cause := range slices.Sorted(maps.Keys(byCause)) {
		all = append(all, r.held(cause, byCause[cause]))
	}
	return all
}

func (r Record) held(cause policy.Cause, namespaces map[string]int) Held {
	h := Held{Component: r.Component, RecordNamespace: r.Namespace, Cause: cause, Message: r.Explain(cause), Namespaces: namespaces}
	for _, count := range namespaces {
		h.Count += count
	}
	return h
}

func (s Stored) heldIn(namespace string) (all []Held) {
	for _, r := range s.Records {
		if hold, ok := r.Held[namespace]; ok {
			all = append(all, r.held(hold.Cause, map[string]int{namespace: hold.Count}))
		}
	}
	return all
}
