package inspect

import (
	"fmt"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// A Pause is a namespace to whose objects nothing is written.
type Pause struct {
	Namespace string `json:"namespace"`
	Reason    string `json:"reason"`
}

func (s Stored) pauses() (pauses []Pause) {
	for _, ns := range s.Namespaces {
		if reason, paused := ns.Annotations[manifest.PausedAnnotation]; paused {
			pauses = append(pauses, Pause{ns.Name, reason})
		}
	}
	return pauses
}

func (p Printer) pauses(pauses []Pause) {
	if len(pauses) == 0 {
		return
	}
	lines := []line{row(false, "PAUSED NAMESPACE", "REASON")}
	for _, pause := range pauses[:min(len(pauses), shownTenants)] {
		lines = append(lines, row(true, pause.Namespace, fmt.Sprintf("%.200s", pause.Reason)))
	}
	if more := len(pauses) - shownTenants; more > 0 {
		lines = append(lines, row(false, andMore(more)))
	}
	fmt.Fprintln(p.Out)
	p.block(lines...)
}
