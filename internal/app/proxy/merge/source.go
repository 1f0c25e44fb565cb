package merge

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenantry/tenantry/internal/app/proxy/journal"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/pack"
	"github.com/tenantry/tenantry/internal/kube/wire"
)

// ErrExpired tells a client to list again, which costs the server nothing.
var ErrExpired = apierrors.NewResourceExpired("too old resource version: the proxy cannot go on from it; list again")

// An Object is one version of an object, as the server encoded it. It never changes.
type Object struct {
	Version uint64
	key     string // namespace/name, by which a list is ordered
	uid     uint64
	place   journal.Place // of its delivery
	packed  pack.Packed
}

func (o *Object) same(other *Object) bool {
	return o.uid == other.uid && o.Version == other.Version && o.Version != 0
}

// Size is the length of the object's bytes.
func (o *Object) Size() int { return o.packed.Size() }

// A Change is an event of a watch.
type Change struct {
	Type watch.EventType
	*Object
}

// A Source is the tenants' objects of one key.
type Source struct {
	hub    *Hub
	key    Key
	common feed.Query // to all tenants
	packer pack.Packer

	mu      sync.Mutex // guards all below, and the shares
	shares  map[string]*share
	journal journal.Journal[Change]
	read    bool // it has had a reader, and so keeps a journal
	columns json.RawMessage
	changed chan struct{} // closed by the next update; nil if nobody waits
	ended   error
	readers int
	idle    time.Time
}

func newSource(h *Hub, key Key) *Source {
	s := &Source{hub: h, key: key, shares: map[string]*share{}, readers: 1}
	s.common = feed.Query{
		Source: "proxy/" + key.Resource.GroupResource().String(), Resource: key.Resource, Labels: key.Labels, Fields: key.Fields, Form: key.Form,
		Columns: func(columns json.RawMessage) { s.update(func() { s.columns = columns }) },
	}
	return s
}

// Bytes calls use with an object's bytes, which are valid until it returns.
func (s *Source) Bytes(o *Object, use func([]byte) error) error {
	return s.packer.Unpack(o.packed, func(_ wire.Format, raw []byte) error { return use(raw) })
}

// Columns are those of a Table, in JSON.
func (s *Source) Columns() (columns json.RawMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.columns
}

func (s *Source) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// next closes at the next update. The lock is held.
func (s *Source) next() <-chan struct{} {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

func (s *Source) retain() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readers++
	return s.ended == nil
}

// Release follows Open.
func (s *Source) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readers, s.idle = s.readers-1, time.Now()
}

func (s *Source) endIfIdle(after time.Duration) (ended bool) {
	s.update(func() {
		if s.journal.Trim(time.Now().Add(-history)); s.readers == 0 && time.Since(s.idle) >= after {
			s.end(ErrExpired)
		}
		ended = s.ended != nil
	})
	return ended
}

// end has every reader start again on a new source. The lock is held.
func (s *Source) end(why error) {
	if s.ended == nil {
		s.ended = why
	}
	for name, t := range s.shares {
		t.stop()
		s.recheck(name, t.health.Err != nil)
	}
}

func (s *Source) recheck(namespace string, needed bool) {
	if needed {
		s.hub.manager.Resync(namespace, subscriber)
	}
}

func (s *Source) query(namespace string) feed.Query {
	q := s.common
	q.Namespace = namespace
	if s.key.Resource == client.Namespaces {
		q.Namespace, q.Fields = "", strings.TrimSuffix("metadata.name="+namespace+","+q.Fields, ",")
	}
	return q
}

func (s *Source) join(namespace string) {
	s.update(func() {
		if s.ended != nil {
			return
		}
		ctx, stop := context.WithCancel(context.Background())
		t := &share{source: s, name: namespace, joined: time.Now(), stop: stop}
		if kept := s.shares[namespace]; kept != nil {
			t.objects = kept.objects
		}
		s.shares[namespace] = t
		f := s.hub.feeds.New(s.query(namespace), t)
		f.OnBookmark = t.bookmark
		s.hub.running.Add(1)
		f.Start(ctx, s.hub.running.Done)
	})
}

func (s *Source) leave(namespace string, keep bool) {
	s.update(func() {
		t := s.shares[namespace]
		if t == nil {
			return
		}
		t.stop()
		if t.kept = true; !keep || len(t.objects) == 0 {
			s.empty(t)
		}
	})
}

// empty reports a share's objects as deleted, and drops it. The lock is held.
func (s *Source) empty(t *share) {
	for _, key := range slices.Sorted(maps.Keys(t.objects)) {
		s.note(watch.Deleted, t.objects[key])
	}
	delete(s.shares, t.name)
}

// note delivers a change. The lock is held.
func (s *Source) note(event watch.EventType, o *Object) {
	if s.read {
		s.journal.Append(Change{event, o}, o.Version, len(o.packed), time.Now())
	} else {
		s.journal.Reach(o.Version)
	}
}

func (s *Source) trouble(namespace string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.shares[namespace]; t != nil && s.ended == nil {
		return t.health.Err
	}
	return nil
}
