package inspect

import (
	"maps"
	"slices"
	"strconv"
)

// A Refusal is why some processes go on with an earlier config than the stored one.
type Refusal struct {
	RecordNamespace string `json:"recordNamespace"`
	Processes       int    `json:"processes"`
	Message         string `json:"message"`
}

func (all components) addRefusals(records []Record) {
	for _, r := range records {
		counts := map[string]int{}
		for _, p := range r.Processes {
			if p.Refused != "" {
				counts[p.Refused]++
			}
		}
		for _, message := range slices.Sorted(maps.Keys(counts)) {
			c := all.get(r.Component)
			c.Refused = append(c.Refused, Refusal{RecordNamespace: r.Namespace, Processes: counts[message], Message: message})
		}
	}
}

func refusalTable(s Status) []line {
	table := []line{row(false, "COMPONENT", "PROCESSES", "RECORD IN", "CONFIG NOT IN FORCE")}
	for _, c := range s.Components {
		for _, r := range c.Refused {
			table = append(table, row(true, c.Name, strconv.Itoa(r.Processes), r.RecordNamespace, r.Message))
		}
	}
	return table
}
