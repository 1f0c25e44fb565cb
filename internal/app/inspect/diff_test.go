package inspect

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func updateOf(namespace string, values ...provision.Value) provision.Change {
	return provision.Change{Object: provision.Object{Namespace: namespace, Kind: "ConfigMap", Name: "c", Manifest: -1}, Op: "update", Reason: "changed", Fields: []string{"data"}, Values: values}
}

func valueOf(path, before, after string) provision.Value {
	return provision.Value{Path: path, Old: json.RawMessage(before), New: json.RawMessage(after)}
}

func TestValuesThatDifferOnlyByTheNamespaceReadAsOne(t *testing.T) {
	r := &provision.Report{}
	for _, ns := range []string{"5", "a", "shop"} {
		r.Changes = append(r.Changes, updateOf(ns, valueOf("data.url", `"`+ns+`.old"`, `"`+ns+`.new"`), valueOf("data.size", "5", ""),
			provision.Value{Path: "data.key", New: json.RawMessage(`"(hidden)"`), Hidden: true}))
	}
	r.Changes = append(r.Changes, updateOf("odd", valueOf("data.url", `"edited"`, `"odd.new"`)))
	assert.Contains(t, diffText(r), `update ConfigMap c in 3 namespaces: 5, a, shop
  why:      changed
  fields:   data.url: "$(NAMESPACE).old" -> "$(NAMESPACE).new"
            data.size: 5 -> (none)
            data.key: (none) -> (hidden)

update ConfigMap c in 1 namespace: odd
  why:      changed
  fields:   data.url: "edited" -> "odd.new"
`)
}

func TestLongValueIsCutToWhereItDiffers(t *testing.T) {
	filler := strings.Repeat("é", 50_000)
	r := &provision.Report{Changes: []provision.Change{updateOf("a", valueOf("data.x", `"`+filler+"old\u009b"+filler+`"`, `"`+filler+`new\u001b`+filler+`"`))}}
	text := diffText(r)
	assert.Regexp(t, `\.\.\.é+old\\u009bé+\.\.\. -> \.\.\.é+new\\u001bé+\.\.\.`, text)
	assert.Less(t, len(text), 1000)
	data, err := json.Marshal(DiffOf(r, &config.Config{}))
	require.NoError(t, err)
	assert.Regexp(t, `"values":\[{"path":"data.x","old":"\.\.\.é+old.*"cut":true`, string(data))
	assert.Less(t, len(data), 20_000)
}

func TestTextIsBoundedWhereEveryTenantHasOtherValues(t *testing.T) {
	r := &provision.Report{}
	for i := range 500 {
		r.Changes = append(r.Changes, updateOf(fmt.Sprint("team-", i), slices.Repeat([]provision.Value{valueOf("data.x", fmt.Sprint(i), "")}, 50)...))
	}
	text := diffText(r)
	assert.Equal(t, shownVariants, strings.Count(text, "and 10 more; -o json"))
	assert.Contains(t, text, "and 490 more like it")
}
