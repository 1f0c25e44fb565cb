package store

// projection is one bucket as a reader transforms and indexes it. A change only
// marks a name, and the next read does the work, so that user code runs neither
// under a lock nor on a watch's goroutine. The partition's lock guards it.
type projection[T Object] struct {
	funcs *funcs
	rows  map[string]*row[T]
	index map[indexKey]map[string]struct{}
	dirty map[string]mark
	clock uint64
}

type row[T Object] struct {
	item        *Item[T]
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
func (b *Bucket[T, D]) project(name string) {
	for r, p := range b.extra().projections {
		p.touch(name)
		// One that nobody reads must not grow with every name that comes and goes.
		if len(p.dirty) > 2*b.objects.Len()+16 {
			delete(b.more.projections, r)
		}
	}
}

func (p *projection[T]) set(name string, next *row[T]) {
	if old := p.rows[name]; old != nil {
		for _, key := range old.keys {
			delete(p.index[key], name)
			if len(p.index[key]) == 0 {
				delete(p.index, key)
			}
		}
		delete(p.rows, name)
	}
	if next == nil {
		return
	}
	p.rows[name] = next
	for _, key := range next.keys {
		if p.index[key] == nil {
			p.index[key] = map[string]struct{}{}
		}
		p.index[key][name] = struct{}{}
	}
}

// read calls answer, under the partition's lock, with a projection of b that is at
// least as new as this call.
func (r *Reader[T, D]) read(b *Bucket[T, D], answer func(*projection[T])) {
	f, lock := r.funcs.Load(), &b.partition.mu
	lock.RLock()
	if p := b.extra().projections[r]; p != nil && p.funcs == f && len(p.dirty) == 0 {
		defer lock.RUnlock()
		answer(p)
		return
	}
	lock.RUnlock()

	type job struct {
		name string
		at   uint64
		item *Item[T]
		row  *row[T]
	}
	lock.Lock()
	p := r.projectionOf(b, f)
	jobs := make([]job, 0, len(p.dirty))
	for name, m := range p.dirty {
		jobs = append(jobs, job{name: name, at: m.latest, item: b.objects.Get(name)})
	}
	lock.Unlock()
	for i := range jobs {
		jobs[i].row = r.row(f, jobs[i].item)
	}
	lock.Lock()
	defer lock.Unlock()
	for _, j := range jobs {
		if m, ok := p.dirty[j.name]; ok && m.applied < j.at {
			p.set(j.name, j.row)
			p.dirty[j.name] = mark{m.latest, j.at}
			if j.at == m.latest {
				delete(p.dirty, j.name)
			}
		}
	}
	if len(p.dirty) == 0 {
		p.dirty = nil // a map never shrinks
	}
	answer(p)
}

func (r *Reader[T, D]) projectionOf(b *Bucket[T, D], f *funcs) *projection[T] {
	if p := b.extra().projections[r]; p != nil && p.funcs == f {
		return p
	}
	p := &projection[T]{funcs: f, rows: map[string]*row[T]{}, index: map[indexKey]map[string]struct{}{}}
	for name := range b.objects.All() {
		p.touch(name)
	}
	if !b.closed && !r.funcs.Load().discarded {
		b.extend()
		if b.more.projections == nil {
			b.more.projections = map[*Reader[T, D]]*projection[T]{}
		}
		b.more.projections[r] = p
	}
	return p
}

// lookUp returns the rows of b that have any of the values in an index.
func (r *Reader[T, D]) lookUp(b *Bucket[T, D], index string, values ...string) (rows map[string]*row[T], open bool, unreadable error) {
	rows = map[string]*row[T]{}
	r.read(b, func(p *projection[T]) {
		open, unreadable = !b.closed, b.unreadable()
		for _, value := range values {
			for name := range p.index[indexKey{index, value}] {
				rows[name] = p.rows[name]
			}
		}
	})
	return rows, open, unreadable
}
