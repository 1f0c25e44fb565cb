// Package leak accounts for what each tenant holds, and names what overstays.
// Package leaktest beside it fails a test or a benchmark that leaves a goroutine behind.
package leak

import (
	"fmt"
	"iter"
	"slices"
	"sync"
)

// Kind is a kind of thing that a tenant holds.
type Kind string

// The kinds.
const (
	Calls      Kind = "calls"      // subscriber and handler calls that are running
	Goroutines Kind = "goroutines" // started by Tenant.Go
	Watches    Kind = "watches"    // list-and-watch loops
	Objects    Kind = "objects"    // cached objects
	Queued     Kind = "queued"     // keys that wait for a handler or for a retry
)

// Entry is one line of the ledger.
type Entry struct {
	// Tenant is empty for what all tenants share.
	Tenant string `json:"tenant"`
	// Owner is the subscriber, handler or source that holds it.
	Owner string `json:"owner"`
	Kind  Kind   `json:"kind"`
	Count int    `json:"count"`
	// Overdue marks a leak: this should have ended, and has not.
	Overdue bool `json:"overdue"`
}

func (e Entry) String() string {
	if e.Tenant == "" {
		return fmt.Sprintf("%s (%s: %d)", e.Owner, e.Kind, e.Count)
	}
	return fmt.Sprintf("%s in %s (%s: %d)", e.Owner, e.Tenant, e.Kind, e.Count)
}

// Ledger reads its entries from the structures that hold the things themselves.
// It so costs nothing until it is read, and cannot drift from the truth. Its
// zero value is empty.
type Ledger struct {
	mu       sync.Mutex // guards accounts
	accounts []*account
}

type account struct{ entries func() []Entry }

// Open adds an account, until the returned function is called.
func (l *Ledger) Open(entries func() []Entry) (closeAccount func()) {
	a := &account{entries}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accounts = append(l.accounts, a)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.accounts = slices.DeleteFunc(l.accounts, func(b *account) bool { return a == b })
	}
}

// All yields every entry whose count is not zero.
func (l *Ledger) All() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		l.mu.Lock()
		accounts := slices.Clone(l.accounts)
		l.mu.Unlock()
		for _, a := range accounts {
			for _, e := range a.entries() {
				if e.Count > 0 && !yield(e) {
					return
				}
			}
		}
	}
}
