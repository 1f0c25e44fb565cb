package apply

import (
	"maps"
	"unique"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// remembered takes a third of what an entry of a map would, for each object of each tenant.
type remembered struct {
	key unique.Handle[plan.Key]
	plan.Memory
}

// remember keeps what the next call must know, and the cluster may by then no longer show.
func (m *member) remember(in *plan.Input) {
	for key, live := range in.Have {
		if memory, ours := in.Memory(live); ours {
			in.Known[key] = memory
		} else {
			delete(in.Known, key)
		}
	}
	if m.known != nil {
		m.known = make([]remembered, 0, len(in.Known))
		for key, memory := range in.Known {
			m.known = append(m.known, remembered{unique.Make(key), memory})
		}
	}
	maps.DeleteFunc(in.Replaced, func(key plan.Key, _ *plan.Live) bool {
		return in.Wanted(key) == nil || in.Have[key] != nil && !in.Have[key].Deleting()
	})
	if m.replaced = in.Replaced; len(m.replaced) == 0 {
		m.replaced = nil
	}
}

func (m *member) recall() map[plan.Key]plan.Memory {
	known := make(map[plan.Key]plan.Memory, len(m.known))
	for _, r := range m.known {
		known[r.key.Value()] = r.Memory
	}
	return known
}
