package apply

import (
	"fmt"
	"maps"
	"sync"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

var errPaused = fmt.Errorf("it is paused, so %w", errStop)

// pauseOf returns an error if a Namespace's annotations pause it.
func pauseOf(annotations map[string]string) error {
	if reason, paused := annotations[manifest.PausedAnnotation]; paused {
		return fmt.Errorf(`%w until "tenantry resume"; the reason is %.200q`, errPaused, reason)
	}
	return nil
}

// pauses are the namespaces that were paused when last looked at.
type pauses struct {
	mu    sync.Mutex
	names map[string]bool
}

func (p *pauses) note(name string, paused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if delete(p.names, name); paused {
		p.names[name] = true
	}
}

// Paused is the number of paused namespaces in this process's shards: tenants, and those whose leave waits.
func (e *Engine) Paused() int {
	e.pauses.mu.Lock()
	defer e.pauses.mu.Unlock()
	if len(e.pauses.names) > 0 {
		pending := e.Inventory.Pending()
		maps.DeleteFunc(e.pauses.names, func(name string, _ bool) bool {
			standing := e.host.Standing(name)
			return !standing.Owned || !standing.Selected && pending[name] == 0
		})
	}
	return len(e.pauses.names)
}
