// Package lifecycle keeps what can be added to a manager before or while it runs: the
// parts that every tenant gets, and the goroutines that last as long as Run.
package lifecycle

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

var errStopped = errors.New("tenantry: the manager has stopped")

// Parts checks the names and the order of parts on their way into a table.
type Parts struct {
	table *shard.Table

	mu       sync.Mutex // guards all below
	parts    []*part.Part
	onTake   []func(shard int)
	started  bool
	stopping bool
}

// NewParts returns the parts of table, which has none yet.
func NewParts(table *shard.Table) *Parts { return &Parts{table: table} }

// Add gives every tenant another part, also while running.
func (all *Parts) Add(p *part.Part) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.stopping {
		return errStopped
	}
	if all.find(p.Name) != nil {
		return fmt.Errorf("tenantry: the name %q is already in use", p.Name)
	}
	parts := append(slices.Clone(all.parts), p)
	if err := checkOrder(parts, all.started); err != nil {
		return err
	}
	all.parts = parts
	all.table.AddPart(p)
	return nil
}

// Find returns nil if no part has the name.
func (all *Parts) Find(name string) *part.Part {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.find(name)
}

func (all *Parts) find(name string) *part.Part {
	if i := slices.IndexFunc(all.parts, func(p *part.Part) bool { return p.Name == name }); i >= 0 {
		return all.parts[i]
	}
	return nil
}

// Retire takes parts out of every tenant, without waiting.
func (all *Parts) Retire(parts ...*part.Part) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.retire(parts...)
}

func (all *Parts) retire(parts ...*part.Part) {
	all.parts = slices.DeleteFunc(all.parts, func(p *part.Part) bool { return slices.Contains(parts, p) })
	all.table.Retire(parts...)
}

// Unsubscribe retires a subscriber, unless another must follow it.
func (all *Parts) Unsubscribe(name string) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	p := all.find(name)
	if p == nil || p.Resource != nil {
		return fmt.Errorf("tenantry: there is no subscriber %q", name)
	}
	for _, other := range all.parts {
		if slices.Contains(other.After, name) {
			return fmt.Errorf("tenantry: subscriber %q is After %q; unsubscribe it first", other.Name, name)
		}
	}
	all.retire(p)
	return nil
}

// Subscribers names the parts that are made of calls.
func (all *Parts) Subscribers() (names []string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, p := range all.parts {
		if p.Resource == nil {
			names = append(names, p.Name)
		}
	}
	return names
}

// OnTake adds a function to call each time a shard is taken, as [part.Part.Taken] is.
func (all *Parts) OnTake(fn func(shard int)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.onTake = append(all.onTake, fn)
}

// Take starts work on a shard.
func (all *Parts) Take(index int, epoch uint64) {
	all.mu.Lock()
	listeners := slices.Clone(all.onTake)
	for _, p := range all.parts {
		if p.Taken != nil {
			listeners = append(listeners, p.Taken)
		}
	}
	all.mu.Unlock()
	all.table.Take(index, epoch, func() {
		for _, fn := range listeners {
			fn(index)
		}
	})
}

// Begin marks the start of Run. It fails on a second run, and if a subscriber
// waits for one that was never added.
func (all *Parts) Begin() error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.started {
		return errors.New("tenantry: Run was already called; make a new Manager to run again")
	}
	if err := checkOrder(all.parts, true); err != nil {
		return err
	}
	all.started = true
	return nil
}

// End refuses further parts.
func (all *Parts) End() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.stopping = true
}
