package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
	"github.com/tenantry/tenantry/subscribers/provision"
)

// problem is the Op of a group that no step can mend.
const problem = "problem"

// ops is the order of the groups.
var ops = []string{string(plan.Create), string(plan.Update), string(plan.Recreate), string(plan.Delete), string(plan.Release), problem}

// A Diff is the output of "tenantry diff". It counts objects, and Held is a part of Recreate and Delete.
type Diff struct {
	Tenants  int      `json:"tenants"`
	Create   int      `json:"create"`
	Update   int      `json:"update"`
	Recreate int      `json:"recreate"`
	Delete   int      `json:"delete"`
	Release  int      `json:"release"`
	Held     int      `json:"held"`
	Problems int      `json:"problems"`
	Groups   []Group  `json:"groups"`
	Warnings []string `json:"warnings,omitempty"`
}

// A Group is one change or problem, in all the namespaces that have it. Where their
// names are all that tells its texts apart, those have $(NAMESPACE).
type Group struct {
	Op         string   `json:"op"`
	Kind       string   `json:"kind"`
	Name       string   `json:"name"`
	Manifest   string   `json:"manifest,omitempty"` // its file and line
	Reason     string   `json:"reason"`
	Fields     []string `json:"fields,omitempty"`
	Values     []Value  `json:"values,omitempty"`
	Held       string   `json:"held,omitempty"` // why it would wait for approval
	Count      int      `json:"count"`
	Namespaces []string `json:"namespaces"`
}

// DiffOf counts and groups a report on c.
func DiffOf(r *provision.Report, c *config.Config) Diff {
	d := Diff{Tenants: r.Tenants, Problems: len(r.Problems), Warnings: r.Warnings}
	counts := map[plan.Op]*int{plan.Create: &d.Create, plan.Update: &d.Update, plan.Recreate: &d.Recreate, plan.Delete: &d.Delete, plan.Release: &d.Release}
	single := func(op string, o provision.Object, reason string) Group {
		return Group{Op: op, Kind: o.Kind, Name: o.Name, Manifest: origin(c, o.Manifest), Reason: reason, Count: 1, Namespaces: []string{o.Namespace}}
	}
	var singles []Group
	for _, change := range r.Changes {
		*counts[plan.Op(change.Op)]++
		if change.Held != "" {
			d.Held++
		}
		g := single(change.Op, change.Object, change.Reason)
		g.Fields, g.Held = change.Fields, change.Held
		for _, v := range change.Values {
			g.Values = append(g.Values, Value{Value: v})
		}
		singles = append(singles, g)
	}
	for _, p := range r.Problems {
		singles = append(singles, single(problem, p.Object, p.Message))
	}
	d.Groups = merge(singles)
	return d
}

// origin is empty for an object that no manifest wants.
func origin(c *config.Config, index int) string {
	if index < 0 || index >= len(c.Provision.Origins) {
		return ""
	}
	return c.Provision.Origins[index]
}

// merge gives each group of one the spelling that most others share. A namespace's name may
// be in a text by chance, as "a" is in "quota", so no single spelling would do.
func merge(singles []Group) []Group {
	spellings, shared := make([][]Group, len(singles)), map[string]int{}
	for i, g := range singles {
		spellings[i] = g.spellings()
		for _, s := range spellings[i] {
			shared[s.key()]++
		}
	}
	groups, places := []Group{}, map[string]int{}
	for _, choices := range spellings {
		g := slices.MaxFunc(choices, func(a, b Group) int { return cmp.Compare(shared[a.key()], shared[b.key()]) })
		if at, found := places[g.key()]; found {
			groups[at].Count++
			groups[at].Namespaces = append(groups[at].Namespaces, g.Namespaces...)
		} else {
			places[g.key()] = len(groups)
			groups = append(groups, g)
		}
	}
	for _, g := range groups {
		slices.Sort(g.Namespaces)
		for i, v := range g.Values {
			g.Values[i] = v.cut(longestValue)
		}
	}
	slices.SortStableFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(slices.Index(ops, a.Op), slices.Index(ops, b.Op)), cmp.Compare(a.subject(), b.subject()), cmp.Compare(b.Count, a.Count))
	})
	return groups
}

func (g Group) key() string {
	key := g.subject()
	for _, v := range g.Values {
		key += fmt.Sprintf("%q%s %s", v.Path, v.Old, v.New)
	}
	return key
}

// subject is the same for groups that differ only in their values.
func (g Group) subject() string {
	return fmt.Sprintf("%q", append([]string{g.Op, g.Kind, g.Name, g.Manifest, g.Reason, g.Held}, g.Fields...))
}

// spellings returns a group of one as it is, and then with the variable for its namespace:
// where that stands as a word, and wherever it is.
func (g Group) spellings() []Group {
	all := []Group{g}
	for _, replace := range []func(text, old, with string) string{replaceWord, strings.ReplaceAll} {
		respell := func(text string) string { return replace(text, g.Namespaces[0], manifest.Variable) }
		s := g
		s.Name, s.Reason, s.Fields, s.Values = respell(g.Name), respell(g.Reason), nil, nil
		for _, v := range g.Values {
			s.Values = append(s.Values, v.respelled(respell))
		}
		for _, field := range g.Fields {
			s.Fields = append(s.Fields, respell(field))
		}
		if !slices.ContainsFunc(all, func(other Group) bool { return other.key() == s.key() }) {
			all = append(all, s)
		}
	}
	return all
}

func replaceWord(text, word, with string) string {
	inWord := func(i int) bool {
		return i >= 0 && i < len(text) && (text[i] >= '0' && text[i] <= '9' || text[i]|' ' >= 'a' && text[i]|' ' <= 'z')
	}
	var b strings.Builder
	for i := 0; i < len(text); {
		if word != "" && strings.HasPrefix(text[i:], word) && !inWord(i-1) && !inWord(i+len(word)) {
			b.WriteString(with)
			i += len(word)
		} else {
			b.WriteByte(text[i])
			i++
		}
	}
	return b.String()
}
