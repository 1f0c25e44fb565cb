package lifecycle

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tenantry/tenantry/internal/part"
)

// checkOrder finds After lists that can never be satisfied. Until the set is
// complete, a name may still be added.
func checkOrder(parts []*part.Part, complete bool) error {
	byName := make(map[string]*part.Part, len(parts))
	for _, p := range parts {
		byName[p.Name] = p
	}
	checked := map[string]bool{}
	var walk func(p *part.Part, path []string) error
	walk = func(p *part.Part, path []string) error {
		if slices.Contains(path, p.Name) {
			return fmt.Errorf("tenantry: After forms a cycle: %s -> %s", strings.Join(path, " -> "), p.Name)
		}
		if checked[p.Name] {
			return nil
		}
		for _, name := range p.After {
			switch q := byName[name]; {
			case q == nil && complete:
				return fmt.Errorf("tenantry: subscriber %q is After %q, which is not subscribed", p.Name, name)
			case q == nil:
			case q.Stage > p.Stage:
				return fmt.Errorf("tenantry: subscriber %q is BeforeCaches, so it cannot be After %q, which is not", p.Name, name)
			default:
				if err := walk(q, append(path, p.Name)); err != nil {
					return err
				}
			}
		}
		checked[p.Name] = true
		return nil
	}
	for _, p := range parts {
		if err := walk(p, nil); err != nil {
			return err
		}
	}
	return nil
}
