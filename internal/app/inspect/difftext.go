package inspect

import (
	"fmt"
	"strings"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// These bound what is shown of a diff as text. JSON has it all.
const (
	shownFields   = 12 // of one group
	shownValues   = 40 // of one group
	shownVariants = 10 // groups that differ only in their values
	shownProblems = 50 // groups
)

// A Removal is what "tenantry uninstall" has done.
type Removal struct {
	Component          string
	Objects            Diff
	Record             string // empty if none was deleted
	Conditions, Leases int
}

// Diff prints a block for each group, and then the counts.
func (p Printer) Diff(d Diff) {
	if len(d.Groups) == 0 {
		p.block(row(false, "No changes: the cluster matches the config in "+counted(d.Tenants, "tenant")+"."))
		return
	}
	p.groups(d.Groups)
	p.block(row(false, fmt.Sprintf("%s: %d to create, %d to update, %d to recreate, %d to delete, %d to release.",
		counted(d.Tenants, "tenant"), d.Create, d.Update, d.Recreate, d.Delete, d.Release)))
	if d.Held > 0 {
		p.block(row(true, counted(d.Held, "deletion")+" would be held for approval."))
	}
	if d.Problems > 0 {
		p.block(row(true, counted(d.Problems, "problem")+" would stay."))
	}
}

// Removal prints what became of the objects, and then what else was removed.
func (p Printer) Removal(r Removal) {
	if len(r.Objects.Groups)+r.Conditions+r.Leases == 0 && r.Record == "" {
		p.block(row(false, "Nothing of "+r.Component+" was found, so nothing was removed."))
		return
	}
	p.groups(r.Objects.Groups)
	p.block(
		row(false, fmt.Sprintf("Released %s, and deleted %d.", counted(r.Objects.Release, "object"), r.Objects.Delete)),
		row(false, fmt.Sprintf("Removed the condition of %s from %s, and %s.", r.Component, counted(r.Conditions, "namespace"), counted(r.Leases, "Lease"))))
	if r.Record != "" {
		p.block(row(false, "Deleted the record, ConfigMap "+r.Record+"."))
	}
}

func (p Printer) groups(groups []Group) {
	problems, variants := 0, map[string]int{}
	for i, g := range groups {
		subject := g.subject()
		if variants[subject]++; variants[subject] > shownVariants {
			if i+1 == len(groups) || groups[i+1].subject() != subject {
				p.block(row(false, fmt.Sprintf("and %d more like it, with other values; -o json lists them all", variants[subject]-shownVariants)))
				fmt.Fprintln(p.Out)
			}
			continue
		}
		if g.Op == problem {
			problems++
		}
		if problems > shownProblems { // they come last
			p.block(row(true, fmt.Sprintf("and %d more problems; -o json lists them all", len(groups)-i)))
			fmt.Fprintln(p.Out)
			return
		}
		bad := g.Op == problem || g.Op == string(plan.Delete) || g.Op == string(plan.Recreate)
		p.block(row(bad, fmt.Sprintf("%s %s in %s: %s", g.Op, strings.TrimSpace(g.Kind+" "+g.Name), counted(g.Count, "namespace"), first(shownExamples, g.Namespaces))))
		lines := append([]line{row(false, "  why:", g.Reason)}, g.valueLines()...)
		if g.Manifest != "" {
			lines = append(lines, row(false, "  manifest:", g.Manifest))
		}
		if g.Held != "" {
			lines = append(lines, row(true, "  held:", g.Held))
		}
		p.block(lines...)
		fmt.Fprintln(p.Out)
	}
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
