package opstest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// notUpkeep leaves out what a replica sends whatever happens: its Leases, reads of the record, and its entry there.
func notUpkeep(r apirecord.Request) bool {
	return r.Namespace != home || r.Resource != "leases" && r.Verb != "get" && !isRecord(r)
}

func isRecord(r apirecord.Request) bool { return strings.HasSuffix(r.Name, "-provisioned-kinds") }

// tally logs the requests since the last Reset by verb, and returns them.
func (p *platform) tally(what string) map[string]int {
	p.Helper()
	counts := map[string]int{}
	for _, r := range p.requests.Requests(notUpkeep) {
		if r.Resource == "" {
			r.Verb = "discovery"
		}
		counts[r.Verb]++
	}
	p.Log(what, counts)
	return counts
}

func TestTheExamplesCostAt500Tenants(t *testing.T) {
	const tenants = 500
	p := newPlatform(t)
	names := make([]string, tenants)
	for i := range names {
		names[i] = fmt.Sprint("team-", i)
	}
	p.createNamespaces(map[string]string{tenantLabel: "true", "team": "web"}, names...)
	for _, name := range names {
		p.object("serviceaccounts", name, "default").await("default", "metadata", "name")
	}
	d := p.diff()
	assert.Equal(t, []int{6 * tenants, 2 * tenants, 8}, []int{d.Create, d.Update, len(d.Groups)})
	assert.LessOrEqual(t, p.requests.Count(), 40)
	p.tally("a diff before the first run:")

	p.requests.Reset()
	p.start()
	for _, name := range names {
		p.namespace(name).await("reason:Active", "status")
	}
	p.stop()
	p.tally("the first run:")

	p.requests.Reset()
	p.tenantry(0, "diff")
	counts := p.tally("a diff when nothing differs:")
	assert.LessOrEqual(t, counts["list"], 11, "one for each of the nine kinds, the source and the tenants")
	assert.LessOrEqual(t, p.requests.Count(), 25)
	assert.Zero(t, p.requests.Count(apirecord.Request.IsWrite))

	p.requests.Reset()
	p.start()
	clustertest.EventuallyEqual(t, tenants, p.served)
	assert.Zero(t, p.tally("a restart:")["get"])
	assert.Empty(t, p.requests.Requests(notUpkeep, apirecord.Request.IsWrite))
	assert.Equal(t, 1, p.requests.Count(isRecord, apirecord.Request.IsWrite))

	p.requests.Reset()
	p.namespace(names[0]).patch("metadata: {labels: {team: data}}")
	p.object(bindings, names[0], "team").await("name:data", "subjects")
	p.tally("a label change:")
	// The last of the restart's lists and watches may come only now.
	single := apirecord.Verb("get", "create", "update", "patch", "delete")
	assert.Empty(t, p.requests.Requests(notUpkeep, single, func(r apirecord.Request) bool { return r.Namespace != names[0] }))
	assert.Equal(t, 1, p.requests.Count(notUpkeep, apirecord.Request.IsWrite))

	p.requests.Reset()
	p.setSource(passwordStem + "-2")
	for _, name := range names {
		p.object("secrets", name, "regcred").await(encodedConfig(passwordStem+"-2"), "data")
	}
	p.stop() // so that a late request counts too
	p.tally("a rotation:")
	assert.Equal(t, tenants, p.requests.Count(notUpkeep, apirecord.Request.IsWrite))
}
