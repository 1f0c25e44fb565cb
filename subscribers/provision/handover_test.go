package provision_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/clustertest"
	"github.com/tenantry/tenantry/internal/config"
	"github.com/tenantry/tenantry/internal/rights"
	"github.com/tenantry/tenantry/leak"
	"github.com/tenantry/tenantry/subscribers/provision"
)

// startReplica runs one of several coordinating processes. moving is called in each
// Remove with Moved, so it can hold a hand-over open.
func (in *install) startReplica(moving func(namespace string)) *process {
	t := in.t
	c, err := config.Parse("test.yaml", fmt.Appendf(nil, "name: %s\nselector: %s\nconditions: false\ncoordination: {namespace: %s}\nprovision: {objects: [%s]}",
		in.name, in.tenants.Selector, in.home, account))
	require.NoError(t, err)
	for namespace, rules := range rights.For(c, nil).ByNamespace() {
		in.user.Grant(t, namespace, rules...)
	}
	p := &process{t: t}
	p.Manager, err = tenantry.New(p.requests.Wrap(in.user.Config), tenantry.Options{
		Name: c.Name, Selector: c.Selector, Shards: 2, Coordination: &tenantry.Coordination{Namespace: in.home},
	})
	require.NoError(t, err)
	require.NoError(t, provision.Register(p.Manager, provision.Options{Objects: c.Provision.Unstructured()}))
	require.NoError(t, p.Subscribe(tenantry.Subscriber{
		Name: "mover",
		Add:  func(context.Context, tenantry.Tenant) error { return nil },
		Remove: func(_ context.Context, tenant tenantry.Tenant, why tenantry.Reason) error {
			if why == tenantry.Moved {
				moving(tenant.Name)
			}
			return nil
		},
	}))
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- p.Run(ctx) }()
	p.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-done)
	})
	t.Cleanup(p.stop)
	return p
}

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
	first := in.startReplica(func(namespace string) {
		moving <- namespace
		<-released
	}).waitActive(tenants...)
	first.requests.Reset()

	second := in.startReplica(func(string) {})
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
