package informers

import "fmt"

// projection is one bucket as a lens transforms and indexes it. A change only
// marks a name, and the next read does the work, so that user code runs neither
// under a lock nor on a watch's goroutine. The stripe's lock guards it.
type projection[T Object] struct {
	optics *optics
	rows   map[string]*row[T]
	index  map[indexKey]map[string]struct{}
	dirty  map[string]mark
	clock  uint64
}

type row[T Object] struct {
	item        *item[T]
	transformed any // nil without a transform
	keys        []indexKey
}

type indexKey struct{ index, value string }

// mark is a name whose row is behind. applied keeps a slow reader from putting
// an older row over a newer one.
type mark struct{ latest, applied uint64 }

func (p *projection[T]) touch(name string) {
	if p.dirty == nil {
		p.dirty = map[string]mark{}
	}
	m, behind := p.dirty[name]
	if !behind {
		m.applied = p.clock
	}
	p.clock++
	p.dirty[name] = mark{p.clock, m.applied}
}

// project tells the bucket's projections of a change.
func (b *bucket[T]) project(name string) {
	for l, p := range b.extra().projections {
		// One that nobody reads must not grow with every name that comes and goes.
		if p.touch(name); len(p.dirty) > 2*b.objects.len()+16 {
			delete(b.more.projections, l)
		}
	}
}

func (p *projection[T]) set(name string, r *row[T]) {
	if old := p.rows[name]; old != nil {
		for _, key := range old.keys {
			if delete(p.index[key], name); len(p.index[key]) == 0 {
				delete(p.index, key)
			}
		}
		delete(p.rows, name)
	}
	if r == nil {
		return
	}
	p.rows[name] = r
	for _, key := range r.keys {
		if p.index[key] == nil {
			p.index[key] = map[string]struct{}{}
		}
		p.index[key][name] = struct{}{}
	}
}

// read calls answer, under the stripe's lock, with a projection of b that is at
// least as new as this call.
func (l *lens[T]) read(b *bucket[T], answer func(*projection[T])) {
	o, lock := l.optics.Load(), &b.stripe.mu
	lock.RLock()
	if p := b.extra().projections[l]; p != nil && p.optics == o && len(p.dirty) == 0 {
		defer lock.RUnlock()
		answer(p)
		return
	}
	lock.RUnlock()

	type job struct {
		name string
		at   uint64
		item *item[T]
		row  *row[T]
	}
	lock.Lock()
	p := l.projectionOf(b, o)
	jobs := make([]job, 0, len(p.dirty))
	for name, m := range p.dirty {
		jobs = append(jobs, job{name: name, at: m.latest, item: b.objects.get(name)})
	}
	lock.Unlock()
	for i := range jobs {
		jobs[i].row = l.row(o, jobs[i].item)
	}
	lock.Lock()
	defer lock.Unlock()
	for _, j := range jobs {
		if m, ok := p.dirty[j.name]; ok && m.applied < j.at {
			p.set(j.name, j.row)
			if p.dirty[j.name] = (mark{m.latest, j.at}); j.at == m.latest {
				delete(p.dirty, j.name)
			}
		}
	}
	if len(p.dirty) == 0 {
		p.dirty = nil // a map never shrinks
	}
	answer(p)
}

func (l *lens[T]) projectionOf(b *bucket[T], o *optics) *projection[T] {
	if p := b.extra().projections[l]; p != nil && p.optics == o {
		return p
	}
	p := &projection[T]{optics: o, rows: map[string]*row[T]{}, index: map[indexKey]map[string]struct{}{}}
	for name := range b.objects.all() {
		p.touch(name)
	}
	if !b.closed && !l.optics.Load().discarded {
		if b.extend().projections == nil {
			b.more.projections = map[*lens[T]]*projection[T]{}
		}
		b.more.projections[l] = p
	}
	return p
}

func (l *lens[T]) checkIndex(index string) error {
	if _, ok := l.optics.Load().indexers[index]; !ok {
		return fmt.Errorf("index %q does not exist", index)
	}
	return nil
}

// lookUp returns the rows of b that have any of the values in an index.
func (l *lens[T]) lookUp(b *bucket[T], index string, values ...string) (rows map[string]*row[T], open bool, unreadable error) {
	rows = map[string]*row[T]{}
	l.read(b, func(p *projection[T]) {
		open, unreadable = !b.closed, b.unreadable()
		for _, value := range values {
			for name := range p.index[indexKey{index, value}] {
				rows[name] = p.rows[name]
			}
		}
	})
	return rows, open, unreadable
}
