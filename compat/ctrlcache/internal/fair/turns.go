package fair

import "container/heap"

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
	if t.lines[namespace] == nil {
		t.lines[namespace], t.order = &line{}, append(t.order, namespace)
	}
	heap.Push(t.lines[namespace], it)
}

// stamp puts an item behind the others of its priority.
func (t *turns) stamp(it *item) {
	t.arrival++
	it.arrival = t.arrival
}

// move is for an item that has a new priority and stamp.
func (t *turns) move(it *item) {
	heap.Fix(t.lines[it.request.Namespace], it.index)
}

func (t *turns) pop() *item {
	namespace := t.order[0]
	l := t.lines[namespace]
	first, _ := heap.Pop(l).(*item)
	if t.order = t.order[1:]; l.Len() > 0 {
		t.order = append(t.order, namespace)
	} else {
		delete(t.lines, namespace)
	}
	return first
}

// A line is one namespace's items, as a heap: by priority, and then by arrival.
type line []*item

func (l line) Len() int { return len(l) }

func (l line) Less(i, j int) bool {
	return l[i].priority > l[j].priority || l[i].priority == l[j].priority && l[i].arrival < l[j].arrival
}

func (l line) Swap(i, j int) {
	l[i], l[j] = l[j], l[i]
	l[i].index, l[j].index = i, j
}

func (l *line) Push(x any) {
	it, _ := x.(*item)
	it.index, *l = len(*l), append(*l, it)
}

func (l *line) Pop() any {
	last := len(*l) - 1
	it := (*l)[last]
	(*l)[last], *l = nil, (*l)[:last]
	return it
}
