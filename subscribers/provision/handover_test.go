package provision_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/leak"
)

// tenantsWithObjects names the namespaces whose objects the process keeps in memory.
func (p *process) tenantsWithObjects() (names []string) {
	for _, e := range p.Ledger() {
		if e.Kind == leak.Objects && e.Count > 0 {
			names = append(names, e.Tenant)
		}
	}
	return slices.Compact(names)
}

func (p *process) activeOf(namespaces []string) []string {
	return slices.DeleteFunc(slices.Clone(namespaces), func(namespace string) bool { return !p.Active(namespace) })
}

func TestAHandOverWritesNothingAndCleansUpWhatLeftMeanwhile(t *testing.T) {
	in := newInstall(t)
	tenants := in.tenants.Create(t, 24)
	moving, released := make(chan string, len(tenants)), make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	in.coordinate = true
	in.moving = func(namespace string) {
		moving <- namespace
		<-released
	}
	first := in.start(account).waitActive(tenants...)
	first.requests.Reset()

	in.moving = nil
	second := in.start(account)
	leaver := clustertest.Receive(t, "a tenant that moves", moving)
	in.tenants.Unlabel(t, leaver)
	tenants = slices.DeleteFunc(tenants, func(namespace string) bool { return namespace == leaver })
	release()
	in.waitHas(false, accounts, leaver, "runner")
	clustertest.EventuallyEqual(t, len(tenants), func() int { return len(first.activeOf(tenants)) + len(second.activeOf(tenants)) })
	for _, p := range []*process{first, second} {
		clustertest.EventuallyEqual(t, p.activeOf(tenants), p.tenantsWithObjects)
		for _, write := range p.writes() {
			assert.NotContains(t, tenants, write.Namespace, "%+v", write)
		}
	}

	moved := second.activeOf(tenants)[0]
	in.delete(accounts, moved, "runner")
	in.waitHas(true, accounts, moved, "runner")
	second.stop()
	first.waitActive(tenants...)
	in.delete(accounts, moved, "runner")
	in.waitHas(true, accounts, moved, "runner")
}
