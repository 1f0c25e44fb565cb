package releasetest

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestUpgradeOfTheChartWritesNothingAndThenFollowsTheConfig(t *testing.T) {
	t.Parallel()
	forReleasesSince(t, 1, func(t *testing.T, from release) {
		in := newInstall(t, from, "chart", "delete", secret, account)
		old := in.start(from.tree)
		tenants := in.join(3)
		old.stop(t)

		in.release.tree = today
		in.helm("delete", in.kinds, nil)
		now := in.startWith(today, "--config-from", "secret/"+in.name+"/tenantry-"+in.name)
		in.settle(now, len(tenants))
		assert.Empty(t, in.writes(now))

		in.kinds = append(in.kinds, policy)
		in.helm("delete", in.kinds, nil)
		for _, tenant := range tenants {
			in.awaitObjects(tenant, "secrets "+tenant+"/registry", "serviceaccounts "+tenant+"/builder", "networkpolicies "+tenant+"/deny")
		}
		assert.Len(t, in.writes(now), len(tenants), "no condition changes")
		in.stop(now)
	})
}
