package store

import (
	"sync"
	"sync/atomic"
	"weak"
)

// The bounds on the decoded objects that one packed source keeps. The bytes are those of their encoding.
const (
	maxRecent      = 1024
	maxRecentBytes = 2 << 20
)

// decoded is the object of a packed item, for as long as it is recent.
type decoded[T Object] struct {
	object T
	err    error

	done  chan struct{} // closes once object and err are set
	ready atomic.Bool   // says the same, more quickly
	used  atomic.Bool   // since eviction last passed it
}

// recent bounds the items that hold their decoded object. The oldest goes first, unless it
// has been used again. A hit takes no lock. Its zero value is ready.
type recent[T Object] struct {
	mu    sync.Mutex // guards all below; nothing is taken under it
	queue []holder[T]
	bytes int
}

// holder is weak, so that an old version, or an object of a tenant that has left, goes with its item.
type holder[T Object] struct {
	item weak.Pointer[Item[T]]
	size int
}

// find returns the object that an item holds, and waits for one that is being decoded.
func (it *Item[T]) find() (object T, found bool) {
	d := it.decoded.Load()
	if d == nil {
		return object, false
	}
	if !d.ready.Load() {
		<-d.done
	}
	if !d.used.Load() { // readers on other cores share the line for as long as nobody writes it
		d.used.Store(true)
	}
	return d.object, d.err == nil
}

// keep returns an item's object and has the item hold it. Of several callers at once, one decodes.
func (r *recent[T]) keep(it *Item[T], decode func() (T, error)) (T, error) {
	d := &decoded[T]{done: make(chan struct{})}
	for !it.decoded.CompareAndSwap(nil, d) {
		if object, found := it.find(); found {
			return object, nil
		}
	}
	d.object, d.err = decode()
	if d.err != nil {
		it.decoded.Store(nil)
	} else {
		r.admit(holder[T]{weak.Make(it), it.packed.size()})
	}
	d.ready.Store(true)
	close(d.done)
	return d.object, d.err
}

func (r *recent[T]) admit(newest holder[T]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytes += newest.size
	for chances := len(r.queue); len(r.queue) >= maxRecent || r.bytes > maxRecentBytes && len(r.queue) > 0; chances-- {
		oldest := r.queue[0]
		r.queue = r.queue[1:]
		it := oldest.item.Value()
		if it != nil && chances > 0 && it.decoded.Load().used.Swap(false) {
			r.queue = append(r.queue, oldest)
			continue
		}
		if it != nil {
			it.decoded.Store(nil)
		}
		r.bytes -= oldest.size
	}
	r.queue = append(r.queue, newest)
}
