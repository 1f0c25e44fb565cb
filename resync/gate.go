package resync

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// Class is a load's priority at the gate.
type Class int

// The classes.
const (
	Join   Class = iota // somebody waits for it: goes first
	Relist              // repeats earlier work: keeps a quarter of the slots
)

// narrowEvery keeps one burst of 429s from closing the gate altogether.
const narrowEvery = time.Second

// Gate bounds the loads in flight.
type Gate struct {
	slots int

	mu       sync.Mutex // guards all below
	width    int        // 1 to slots
	inUse    [2]int
	waiting  [2]list.List // of chan struct{}
	skipped  int          // joins admitted since the last relist
	narrowed time.Time
}

// NewGate returns a gate with the given number of slots.
func NewGate(slots int) *Gate { return &Gate{slots: slots, width: slots} }

// Enter waits for a slot. Unless it fails, Leave must follow.
func (g *Gate) Enter(ctx context.Context, class Class) error {
	admitted := make(chan struct{})
	g.mu.Lock()
	place := g.waiting[class].PushBack(admitted)
	g.admit()
	g.mu.Unlock()
	select {
	case <-admitted:
		return nil
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-admitted:
		g.inUse[class]--
		g.admit()
	default:
		g.waiting[class].Remove(place)
	}
	return context.Cause(ctx)
}

// Leave frees a slot. A load that the server throttled halves the gate's width,
// and every other load widens it by one.
func (g *Gate) Leave(class Class, throttled bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inUse[class]--
	switch {
	case time.Since(g.narrowed) < narrowEvery:
	case throttled:
		g.width, g.narrowed = max(g.width/2, 1), time.Now()
	default:
		g.width = min(g.width+1, g.slots)
	}
	g.admit()
}

// Use returns the loads in flight, those that wait, and the present width.
func (g *Gate) Use() (inFlight, waiting, width int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.inUse[Join] + g.inUse[Relist], g.waiting[Join].Len() + g.waiting[Relist].Len(), g.width
}

func (g *Gate) admit() {
	for g.inUse[Join]+g.inUse[Relist] < g.width {
		class := Join
		// A gate of under four slots has no whole quarter, so relists get every fourth turn.
		owed := g.inUse[Relist] < g.width/4 || g.width < 4 && g.skipped >= 3
		if g.waiting[Join].Len() == 0 || owed && g.waiting[Relist].Len() > 0 {
			class = Relist
		}
		front := g.waiting[class].Front()
		if front == nil {
			return
		}
		g.skipped++
		if class == Relist {
			g.skipped = 0
		}
		g.inUse[class]++
		admitted, _ := g.waiting[class].Remove(front).(chan struct{})
		close(admitted)
	}
}
