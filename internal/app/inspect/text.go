package inspect

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/jedib0t/go-pretty/v6/text"
	"k8s.io/apimachinery/pkg/util/duration"
)

// These bound what is shown as text. JSON has it all.
const (
	shownTenants  = 50 // that are unhealthy
	shownExamples = 3  // of the namespaces of one hold or change
)

// A Printer writes for people.
type Printer struct {
	Out    io.Writer
	Colour bool
	Now    time.Time
}

// Plain spells out whatever a terminal would obey or hide. Errors quote what tenants wrote.
func Plain(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// A line is cells to align. One that is bad is shown in red.
type line struct {
	bad   bool
	cells []string
}

func row(bad bool, cells ...string) line { return line{bad, cells} }

// andMore ends a list that was cut short.
func andMore(n int) string { return fmt.Sprintf("and %d more; -o json lists them all", n) }

// block is the only way out, so that every cell is made plain.
func (p Printer) block(lines ...line) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	for _, l := range lines {
		for i, cell := range l.cells {
			l.cells[i] = Plain(cell)
		}
		fmt.Fprintln(w, strings.Join(l.cells, "\t"))
	}
	_ = w.Flush() // a Builder cannot fail
	for i, out := range strings.Split(strings.TrimSuffix(aligned.String(), "\n"), "\n") {
		if p.Colour && lines[i].bad {
			out = text.Escape(out, text.FgRed.EscapeSeq())
		}
		fmt.Fprintln(p.Out, out)
	}
}

func (p Printer) age(t time.Time) string { return duration.HumanDuration(max(p.Now.Sub(t), 0)) }

// Status prints its tables, in kubectl's manner.
func (p Printer) Status(s Status) {
	defer p.pauses(s.Paused)
	if len(s.Components) == 0 {
		p.block(row(false, "No components found: there are no tenantry.io conditions and no Leases."))
		return
	}
	var (
		components = []line{row(false, "COMPONENT", "TENANTS", "UNHEALTHY", "REPLICAS", "SHARDS OWNED", "LEASES IN")}
		replicas   = []line{row(false, "COMPONENT", "REPLICA", "STATE", "SHARDS", "RENEWED")}
		shards     = []line{row(false, "COMPONENT", "SHARD", "TENANTS", "UNHEALTHY", "OWNER")}
		tenants    = []line{row(false, "COMPONENT", "TENANT", "SHARD", "REASON", "AGE", "MESSAGE")}
		held       = []line{row(false, "COMPONENT", "HELD DELETIONS", "NAMESPACES", "RECORD IN", "CAUSE")}
		n          = strconv.Itoa
	)
	for _, c := range s.Components {
		live, owned := 0, 0
		for _, r := range c.Replicas {
			state := "expired"
			if r.Live {
				live, state = live+1, "live"
			}
			replicas = append(replicas, row(!r.Live, c.Name, r.Identity, state, n(r.Shards), p.age(r.Renewed)+" ago"))
		}
		for _, sh := range c.Shards {
			if sh.Owner != "" {
				owned++
			}
			shards = append(shards, row(sh.Owner == "", c.Name, n(sh.Index), n(sh.Tenants), n(sh.Unhealthy), cmp.Or(sh.Owner, "none: "+sh.Vacancy)))
		}
		for _, t := range c.Unhealthy {
			index := "-"
			if t.Shard != nil {
				index = n(*t.Shard)
			}
			tenants = append(tenants, row(true, c.Name, t.Name, index, t.Reason, p.age(t.Since), t.Message))
		}
		for _, h := range c.Held {
			held = append(held, row(true, c.Name, n(h.Count), examples(h), h.RecordNamespace, h.Message))
		}
		leases := []string{"-", "-", "-"}
		if c.LeaseNamespace != "" {
			leases = []string{n(live), n(owned) + "/" + n(len(c.Shards)), c.LeaseNamespace}
		}
		components = append(components, row(len(c.Unhealthy) > 0 || len(c.Held) > 0 || owned < len(c.Shards), append([]string{c.Name, n(c.Tenants), n(len(c.Unhealthy))}, leases...)...))
	}
	if more := len(tenants) - 1 - shownTenants; more > 0 {
		tenants = append(tenants[:1+shownTenants], row(false, andMore(more)))
	}
	p.block(components...)
	for _, table := range [][]line{replicas, shards, tenants, held, refusalTable(s)} {
		if len(table) > 1 {
			fmt.Fprintln(p.Out)
			p.block(table...)
		}
	}
}

// Explanation prints a block for each component, in the manner of kubectl describe.
func (p Printer) Explanation(e Explanation) {
	verdict := e.Namespace + " is not a tenant of any component that keeps conditions."
	if e.Tenant {
		verdict = e.Namespace + " is a tenant."
	}
	if e.Terminating {
		verdict += " It is being deleted."
	}
	if e.Paused != nil {
		verdict += fmt.Sprintf(` It is paused until "tenantry resume"; the reason is %.200q.`, e.Paused.Reason)
	}
	p.block(row(e.Paused != nil, verdict))
	for _, t := range e.Components {
		place, owner := fmt.Sprintf("%d of %d", *t.Shard, t.Shards), cmp.Or(t.Owner, "none, so the state above may be out of date: "+t.Vacancy)
		if t.Assumed {
			place, owner = place+" (assumed)", "unknown: no Leases were seen. A component without them has one process for every shard."
		}
		lines := []line{row(false, "Component:", t.Component), row(!t.Healthy, "State:", t.Reason+" for "+p.age(t.Since))}
		if t.Part != "" {
			lines = append(lines, row(true, "Failing part:", t.Part))
		}
		if t.Message != "" {
			lines = append(lines, row(true, "Cause:", strings.TrimPrefix(t.Message, t.Part+": ")))
		}
		fmt.Fprintln(p.Out)
		p.block(append(lines, row(false, "Shard:", place), row(t.Vacancy != "", "Owner:", owner))...)
	}
	p.objects(e.Objects)
	for _, h := range e.Held {
		fmt.Fprintln(p.Out)
		p.block(row(true, "Held deletions:", fmt.Sprintf("%d, by %s, whose record is in %s", h.Count, h.Component, h.RecordNamespace)), row(true, "Cause:", h.Message))
	}
	if (e.Tenant || len(e.Held)+len(e.Objects) > 0) && len(e.Notes) > 0 {
		fmt.Fprintln(p.Out)
	}
	for _, note := range e.Notes {
		p.block(row(false, note))
	}
}

// Approval prints the holds of a record that has just been approved.
func (p Printer) Approval(r Record) {
	holds := r.Holds()
	if len(holds) == 0 {
		p.block(row(false, r.Component+" holds no deletions, so there is nothing to approve."))
		return
	}
	lines := []line{row(false, "COMPONENT", "APPROVED DELETIONS", "NAMESPACES", "CAUSE")}
	for _, h := range holds {
		cause, _, _ := strings.Cut(h.Message, "; ") // the rest is the way out, which has been taken
		lines = append(lines, row(false, h.Component, strconv.Itoa(h.Count), examples(h), cause))
	}
	p.block(lines...)
	fmt.Fprintln(p.Out)
	p.block(row(false, "They go ahead now, or when "+r.Component+" next runs. The approval lasts an hour, and covers no others."))
}

func examples(h Held) string { return first(shownExamples, slices.Sorted(maps.Keys(h.Namespaces))) }

func first(shown int, names []string) string {
	if more := len(names) - shown; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), more)
	}
	return strings.Join(names, ", ")
}
