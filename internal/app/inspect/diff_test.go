package inspect

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/subscribers/provision"
)

func diffText(r *provision.Report) string {
	var out strings.Builder
	Printer{Out: &out}.Diff(DiffOf(r, &config.Config{Provision: config.Provision{Origins: []string{"quota.yaml:1"}}}))
	return out.String()
}

func TestEqualChangesReadAsOne(t *testing.T) {
	// Some of these are in the objects' names by chance.
	names := []string{"a", "quota", "re"}
	for i := range 497 {
		names = append(names, fmt.Sprint("team-", i))
	}
	r := &provision.Report{Tenants: len(names)}
	for _, ns := range names {
		r.Changes = append(r.Changes,
			provision.Change{Object: provision.Object{Namespace: ns, Kind: "ClusterRole", Name: ns + "-reader", Manifest: -1}, Op: "delete", Reason: "gone", Held: "too many"},
			provision.Change{Object: provision.Object{Namespace: ns, Kind: "ResourceQuota", Name: "quota"}, Op: "update", Reason: "changed", Fields: []string{"spec.hard.pods"}})
		r.Problems = append(r.Problems, provision.Problem{Object: provision.Object{Namespace: ns, Kind: "Secret", Name: "key", Manifest: -1}, Message: "refused in " + ns})
	}
	assert.Equal(t, `update ResourceQuota quota in 500 namespaces: a, quota, re and 497 more
  why:        changed
  fields:     spec.hard.pods
  manifest:   quota.yaml:1

delete ClusterRole $(NAMESPACE)-reader in 500 namespaces: a, quota, re and 497 more
  why:    gone
  held:   too many

problem Secret key in 500 namespaces: a, quota, re and 497 more
  why:   refused in $(NAMESPACE)

500 tenants: 0 to create, 500 to update, 0 to recreate, 500 to delete, 0 to release.
500 deletions would be held for approval.
500 problems would stay.
`, diffText(r))
}

func TestADiffStaysTextInATerminal(t *testing.T) {
	const hostile = "\x1b[2J\n\u009b"
	o := provision.Object{Namespace: "a", Kind: "Role", Name: hostile}
	text := diffText(&provision.Report{
		Changes:  []provision.Change{{Object: o, Op: "update", Fields: []string{hostile}}},
		Problems: []provision.Problem{{Object: o, Message: hostile}},
	})
	assert.Equal(t, 4, strings.Count(text, `\x1b[2J\n\u009b`), text)
}
