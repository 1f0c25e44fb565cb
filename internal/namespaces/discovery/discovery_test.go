package discovery

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/metrics"
	"github.com/tenantry/tenantry/shard"
)

var team = labels.Set{"team": "a"}

func newDiscovery(listed ...string) (d *Discovery, selected func(string) bool) {
	table := shard.NewTable(shard.Config{Shards: 2, Workers: 1, Budget: dispatch.NewBudget(), Metrics: metrics.New(), Log: logr.Discard(), Changed: func(string) {}})
	return New(&feed.Env{Log: logr.Discard()}, table, team.String(), team.AsSelector(), listed),
		func(name string) bool { return table.Standing(name).Selected }
}

func namespace(name string, set labels.Set) Record {
	return Record{namespace: shard.Namespace{Name: name, Labels: set}}
}

func TestASystemNamespaceJoinsOnlyByName(t *testing.T) {
	d, selected := newDiscovery("kube-public")
	d.exists(namespace("kube-system", team))
	d.exists(namespace("kube-public", nil))
	assert.False(t, selected("kube-system"))
	assert.True(t, selected("kube-public"))
}

func TestATenantStaysWhileItIsListedOrMatches(t *testing.T) {
	d, selected := newDiscovery("a", "b")
	d.exists(namespace("a", team))
	d.exists(namespace("b", team))

	d.Unlist("a")
	d.exists(namespace("b", nil))
	assert.True(t, selected("a"))
	assert.True(t, selected("b"))

	d.exists(namespace("a", nil))
	d.Unlist("b")
	assert.False(t, selected("a"))
	assert.False(t, selected("b"))
}

func TestNothingIsKeptOfOtherNamespaces(t *testing.T) {
	d, _ := newDiscovery()
	d.exists(namespace("other", nil))
	d.exists(namespace("left", team))
	d.exists(namespace("left", nil))
	d.exists(namespace("tenant", team))
	assert.Equal(t, []string{"tenant"}, d.Names())
}

func TestOnlyATenantsDeletionIsRememberedAndNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, _ := newDiscovery()
		deleted := d.Deletions()
		for _, name := range []string{"gone", "back", "deselected"} {
			d.exists(namespace(name, team))
		}
		d.gone("gone")
		d.gone("back")
		d.gone("other")
		d.exists(namespace("back", nil))
		d.exists(namespace("deselected", nil))
		for name, want := range map[string]bool{"gone": true, "back": false, "other": false, "deselected": false} {
			assert.Equal(t, want, deleted(name), name)
		}
		time.Sleep(rememberDeleted)
		assert.False(t, deleted("gone"))
	})
}
