package ctrlcache

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/tenantry/tenantry/internal/lifecycle"
)

// ReadyCheck returns a check for the manager's AddReadyzCheck. c is a cache that [New] made.
//
// It fails until the tenants found at start have been loaded, and while some kind that has been
// asked for cannot be loaded anywhere. The error names each such kind and its cause, such as a
// missing right. Trouble in only some of the tenants does not fail it.
func ReadyCheck(c cache.Cache) healthz.Checker {
	return func(*http.Request) error {
		ours, err := unwrap(c)
		if err != nil {
			return err
		}
		return ours.ready()
	}
}

func (c *tenantCache) ready() error {
	if lifecycle.Closed(c.stopped) {
		return c.stoppedError()
	}
	var problems []error
	if !lifecycle.Closed(c.roster.settled) {
		problems = append(problems, errors.New("the tenants found at start have not been loaded yet"))
	}
	for _, k := range c.kinds.all() {
		for _, p := range k.pieces {
			// A kind that is merely on its way, after its first read, must not take the Pod out of service.
			cause := p.store.Trouble("")
			if !lifecycle.Closed(p.synced) {
				cause = p.cause()
			}
			if cause != nil {
				problems = append(problems, k.notSynced(cause))
			}
		}
	}
	slices.SortFunc(problems, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(problems...)
}
