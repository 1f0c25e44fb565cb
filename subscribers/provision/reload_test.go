package provision_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/internal/testing/faults"
)

// A gate stops the first request that reaches it, until it is opened or the test ends.
type gate struct {
	reached, opened chan struct{}
	open            func()
}

func newGate(t *testing.T) *gate {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	t.Cleanup(g.open)
	return g
}

func (g *gate) pass() {
	close(g.reached)
	<-g.opened
}

func (g *gate) beforeSending(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	g.pass()
	return next.RoundTrip(r)
}

func (g *gate) onceAnswered(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	defer g.pass()
	return next.RoundTrip(r)
}

func TestWritesMadeDuringAListAreNotRepeated(t *testing.T) {
	const tiered = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner, labels: {tier: "$(label:tier:-none)"}}}`
	in, injector, ofAccounts := newInstall(t), &faults.Injector{}, faults.Path("serviceaccounts")
	in.user.Config = injector.Wrap(in.user.Config)
	tenants, joiner := in.tenants.Create(t, 2), in.tenants.CreateOthers(t, 1)[0]
	changed, leaver := tenants[0], tenants[1]
	p := in.start(tiered, settings).waitActive(tenants...)
	clustertest.EventuallyEqual(t, 1, func() int { return p.requests.OpenWatches(apirecord.Resource("serviceaccounts")) })

	list, watch := newGate(t), newGate(t)
	injector.Inject(faults.Status(http.StatusGone), ofAccounts, faults.Watches, faults.First(1))
	injector.Inject(watch.beforeSending, ofAccounts, faults.Watches, faults.First(1))
	injector.Inject(list.onceAnswered, ofAccounts, faults.Reads, faults.First(1))
	injector.CutWatches(ofAccounts)
	clustertest.Receive(t, "the answer to the LIST", list.reached)

	in.tenants.Label(t, joiner)
	in.describe(changed, "{labels: {tier: gold}}")
	in.tenants.Unlabel(t, leaver)
	p.waitActive(joiner).waitRemoved(leaver)
	in.waitValue("gold", changed, tiered, "metadata", "labels", "tier")
	repair := func(ns string) { // which shows that the call before has ended, and that another has planned
		in.delete(configMaps, ns, "settings")
		in.waitHas(true, configMaps, ns, "settings")
	}
	repair(changed)

	p.requests.Reset()
	list.open()
	clustertest.Receive(t, "the watch after the LIST", watch.reached)
	assert.ElementsMatch(t, []string{changed, joiner}, p.tenantsWithObjects())
	repair(changed)
	repair(joiner)
	assert.Empty(t, p.requests.Requests(apirecord.Resource("serviceaccounts"), func(r apirecord.Request) bool { return r.Name != "" }))

	watch.open()
	in.delete(accounts, joiner, "runner")
	in.waitHas(true, accounts, joiner, "runner")
}

func TestSlowCallThatOutlastsARestoreOfEtcdBringsBackNoLostObject(t *testing.T) {
	t.Parallel()
	in, injector := newInstallOn(t, clustertest.Own(t)), &faults.Injector{}
	in.user.Config = injector.Wrap(in.user.Config)
	ns := in.tenants.Create(t, 1)[0]
	in.configure([]string{account, settings})
	restore, err := in.env.Cluster.Backup(t.Context())
	require.NoError(t, err)
	for i := range 100 { // so that the restored etcd stays behind the objects' versions
		in.create(in.home, configMap(fmt.Sprint("filler-", i), "{}"))
	}
	p := in.start(account, settings).waitActive(ns)

	write := newGate(t)
	injector.Inject(write.beforeSending, faults.Path(ns+"/configmaps"), faults.First(1))
	in.delete(configMaps, ns, "settings")
	clustertest.Receive(t, "the repair", write.reached)
	require.NoError(t, restore(t.Context()))
	clustertest.Eventually(t, "the objects are listed again", func() bool { return len(p.tenantsWithObjects()) == 0 })

	write.open()
	in.waitCount(2, []string{ns}, account, settings)
}
