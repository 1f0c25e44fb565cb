package fair

import (
	"cmp"
	"container/heap"
	"slices"
	"time"
)

// A line whose urgent items never run out would starve the rest, such as the changes that a new replica
// finds at its start. So after maxPasses of them in a row, the oldest item goes first if it has waited for overdue.
const (
	maxPasses = 16
	overdue   = 10 * time.Second
)

// turns is the order of the items that are due: the first of each namespace that has any, round and round.
type turns struct {
	order   []string
	lines   map[string]*line
	arrival uint64
}

// place is where an item stands in its namespace's line.
type place struct {
	index   int
	arrival uint64
}

func (t *turns) empty() bool { return len(t.order) == 0 }

func (t *turns) push(it *item) {
	namespace := it.request.Namespace
	if t.lines == nil {
		t.lines = map[string]*line{}
	}
	l := t.lines[namespace]
	if l == nil {
		l = &line{lowest: it.priority}
		t.lines[namespace], t.order = l, append(t.order, namespace)
	}
	l.lowest = min(l.lowest, it.priority)
	heap.Push(&l.items, it)
}

// stamp puts an item behind the others of its priority.
func (t *turns) stamp(it *item) {
	t.arrival++
	it.arrival = t.arrival
}

// move is for an item that has a new priority and stamp.
func (t *turns) move(it *item) {
	heap.Fix(&t.lines[it.request.Namespace].items, it.index)
}

func (t *turns) pop() *item {
	namespace := t.order[0]
	l := t.lines[namespace]
	first, _ := heap.Remove(&l.items, l.next().index).(*item)
	if t.order = t.order[1:]; len(l.items) > 0 {
		t.order = append(t.order, namespace)
	} else {
		delete(t.lines, namespace)
	}
	return first
}

// A line is one namespace's items.
type line struct {
	items  byUrgency
	lowest int // the lowest priority that it has had
	passes int // items in a row that went out above that
}

func (l *line) next() *item {
	first := l.items[0]
	if l.passes++; first.priority == l.lowest {
		l.passes = 0
	}
	if l.passes > maxPasses {
		l.passes = 0
		if oldest := slices.MinFunc(l.items, func(a, b *item) int { return cmp.Compare(a.arrival, b.arrival) }); time.Since(oldest.at) > overdue {
			return oldest
		}
	}
	return first
}

// byUrgency is a heap: by priority, and then by arrival.
type byUrgency []*item

func (h byUrgency) Len() int { return len(h) }

func (h byUrgency) Less(i, j int) bool {
	return h[i].priority > h[j].priority || h[i].priority == h[j].priority && h[i].arrival < h[j].arrival
}

func (h byUrgency) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *byUrgency) Push(x any) {
	it, _ := x.(*item)
	it.index, *h = len(*h), append(*h, it)
}

func (h *byUrgency) Pop() any {
	last := len(*h) - 1
	it := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return it
}
