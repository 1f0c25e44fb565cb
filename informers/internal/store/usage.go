package store

import (
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/tenantry/tenantry/internal/kube/podspec"
	"github.com/tenantry/tenantry/internal/kube/wire"
)

// A Use says what to do with an object that has to be decoded.
type Use uint8

// The uses.
const (
	Once    Use = iota // nobody else is about to ask for it
	Briefly            // other handlers are
	Read               // it stays decoded if it is read again and again
)

// Period is how often [Store.Cool] is to be called. An object that has not been used for one whole period is only kept packed.
const Period = 10 * time.Second

// The bounds on the objects that one source keeps decoded on the chance of a second use. The bytes are those of their encoding.
const (
	maxBrief      = 1024
	maxBriefBytes = 2 << 20
)

type decoded[T Object] struct {
	object T
	hit    atomic.Bool // since eviction last passed it
}

// usage decides which items hold their decoded object. A first use is no sign of more, since a start or a
// resync touches everything once. So that object is kept among a few, and one that has to be decoded a second
// time stays for as long as it is used. A hit takes no lock. The zero value is ready.
type usage[T Object] struct {
	periods atomic.Uint32 // that have ended
	held    atomic.Bool   // there may be something to drop
	sharer  sharer

	mu    sync.Mutex // guards all below; nothing is taken under it
	brief []holder[T]
	bytes int
}

// holder is weak, so that an old version, or an object of a tenant that has left, goes with its item.
type holder[T Object] struct {
	item weak.Pointer[Item[T]]
	size int
}

func (u *usage[T]) period() uint32 { return u.periods.Load() + 1 }

func (u *usage[T]) inUse(it *Item[T]) bool {
	usedIn := it.usedIn.Load()
	return usedIn != 0 && u.period()-usedIn <= 1
}

// note records a use, and reports whether there was another not long ago.
func (u *usage[T]) note(it *Item[T]) (again bool) {
	now := u.period()
	if it.usedIn.Load() == now { // readers on other cores share the line for as long as nobody writes it
		return true
	}
	again = u.inUse(it)
	it.usedIn.Store(now)
	return again
}

// hold has an item hold its object. Of several callers at once, all get the first one's.
func (u *usage[T]) hold(it *Item[T], object T) (_ T, first bool) {
	for d := (&decoded[T]{object: object}); ; {
		if it.decoded.CompareAndSwap(nil, d) {
			u.held.Store(true)
			return object, true
		}
		if other := it.decoded.Load(); other != nil {
			return other.object, false
		}
	}
}

// A sharer decodes the objects that are read. A list decodes a tenant's in turn, and those then share their equal parts.
type sharer struct {
	mu        sync.Mutex // guards all below
	decoder   podspec.Decoder
	namespace string
}

// with calls decode with a decoder that has met only objects of raw's namespace. It never waits for another caller.
func (s *sharer) with(format wire.Format, raw []byte, decode func(*podspec.Decoder)) {
	if format != wire.Protobuf || !s.mu.TryLock() {
		decode(&podspec.Decoder{})
		return
	}
	defer s.mu.Unlock()
	if o, _ := wire.Peek(format, raw); string(o.Namespace) != s.namespace { // it was read once before
		s.namespace = string(o.Namespace)
		s.decoder.Reset()
	}
	decode(&s.decoder)
}

func (s *sharer) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.decoder, s.namespace = podspec.Decoder{}, ""
}

func (u *usage[T]) keepBriefly(it *Item[T], object T) T {
	object, first := u.hold(it, object)
	if !first {
		return object
	}
	newest := holder[T]{weak.Make(it), it.packed.Size()}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.bytes += newest.size
	for chances := len(u.brief); len(u.brief) >= maxBrief || u.bytes > maxBriefBytes && len(u.brief) > 0; chances-- {
		oldest := u.brief[0]
		u.brief = u.brief[1:]
		if it := oldest.item.Value(); it != nil {
			if d := it.decoded.Load(); d != nil && chances > 0 && d.hit.Swap(false) {
				u.brief = append(u.brief, oldest)
				continue
			}
			it.decoded.Store(nil)
		}
		u.bytes -= oldest.size
	}
	u.brief = append(u.brief, newest)
	return object
}

// Cool ends a period, and drops the decoded objects that are no longer in use.
func (s *Store[T, D]) Cool() {
	u := &s.codec.usage
	u.periods.Add(1)
	u.sharer.clear()
	if !u.held.Swap(false) {
		return
	}
	u.mu.Lock()
	for _, h := range u.brief {
		if it := h.item.Value(); it != nil && (s.codec.Packed || !u.inUse(it)) {
			it.decoded.Store(nil)
		}
	}
	u.brief, u.bytes = nil, 0
	u.mu.Unlock()
	for _, b := range s.Buckets() {
		b.partition.mu.RLock()
		b.sorted.Store(nil)
		for _, it := range b.objects.All() {
			switch {
			case it.packed == nil || it.decoded.Load() == nil:
			case u.inUse(it):
				u.held.Store(true)
			default:
				it.decoded.Store(nil)
			}
		}
		b.partition.mu.RUnlock()
	}
}
