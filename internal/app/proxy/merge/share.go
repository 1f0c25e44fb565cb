package merge

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
)

// A share is one tenant's part of a source, and the sink of its feed. The source's lock guards it.
type share struct {
	source *Source
	name   string
	joined time.Time
	stop   context.CancelFunc

	objects map[string]*Object
	seen    uint64    // the version that its feed has reached
	listed  time.Time // when its last LIST was sent
	health  part.Health
	kept    bool // its tenant has left, so it no longer changes
}

func parse[S string | []byte](version S) uint64 {
	number, _ := strconv.ParseUint(string(version), 10, 64) // one that is no number is never resumed from
	return number
}

func keyOf(o *wire.Object) string { return string(o.Namespace) + "/" + string(o.Name) }

func (t *share) read(o *wire.Object) *Object {
	raw, packer := o.Raw, &t.source.packer
	// In JSON, a built-in kind names itself in an event but not in a list. It is kept as in a list.
	if form := t.source.key.Form; form == feed.JSON && bytes.HasPrefix(raw, []byte(`{"kind":`)) {
		if i := bytes.Index(raw, []byte(`,"metadata":`)); i > 0 && bytes.Count(raw[:i], []byte(",")) == 1 {
			raw = append([]byte("{"), raw[i+1:]...)
		}
	}
	packer.Learn(raw)
	return &Object{Version: parse(o.ResourceVersion), key: keyOf(o), uid: xxhash.Sum64(o.UID), packed: packer.Pack(o.Format, raw)}
}

// change runs under the source's lock, unless the share has ended.
func (t *share) change(do func()) {
	t.source.update(func() {
		if !t.kept && t.source.ended == nil {
			do()
		}
	})
}

func (t *share) put(o *Object) {
	old, s := t.objects[o.key], t.source
	if old != nil && old.same(o) {
		o.place, t.objects[o.key] = old.place, o // a Table's cells age
		return
	}
	event := watch.Added
	if old != nil && old.uid == o.uid {
		event = watch.Modified
	} else if old != nil {
		s.note(watch.Deleted, old)
	}
	if t.objects == nil {
		t.objects = map[string]*Object{}
	}
	o.place, t.objects[o.key] = s.journal.Head(), o
	s.note(event, o)
}

func (t *share) Event(deleted bool, raw *wire.Object) {
	var o *Object
	var packing sync.WaitGroup // where a watch needs a goroutine, the stack that packing takes must not stay with it
	packing.Go(func() { o = t.read(raw) })
	packing.Wait()
	t.change(func() {
		t.source.hub.shelf.note(t, o, deleted)
		if t.seen = max(t.seen, o.Version); !deleted {
			t.put(o)
		} else if t.objects[o.key] != nil {
			delete(t.objects, o.key)
			t.source.note(watch.Deleted, o)
		}
	})
}

func (t *share) bookmark(version []byte) { t.change(func() { t.seen = max(t.seen, parse(version)) }) }

func (t *share) Load() feed.Load {
	sent, list := time.Now(), map[string]*Object{}
	add := func(raw *wire.Object) {
		o := t.read(raw)
		list[o.key] = o
	}
	return feed.LoadOf(add, func(version string) { t.change(func() { t.replace(list, parse(version), sent) }) })
}

func (t *share) replace(list map[string]*Object, version uint64, sent time.Time) {
	s := t.source
	if version < t.seen { // etcd was restored, so the journal's versions mean nothing
		s.end(ErrExpired)
		return
	}
	s.hub.shelf.replace(t, list)
	s.journal.Reach(version)
	for _, key := range slices.Sorted(maps.Keys(t.objects)) {
		if list[key] == nil {
			s.note(watch.Deleted, t.objects[key])
			delete(t.objects, key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(list)) {
		t.put(list[key])
	}
	if !t.listed.IsZero() { // the states between the two lists are lost
		s.journal.Break()
	}
	t.seen, t.listed = version, sent
}

func (t *share) Health(h part.Health) {
	s := t.source
	if h.Err != nil {
		s.hub.feeds.Log.Error(h.Err, "Cannot read a tenant", "tenant", t.name, "failures", h.Failures)
	}
	t.change(func() {
		s.recheck(t.name, (h.Err == nil) != (t.health.Err == nil))
		t.health = h
		// These are about the request, and not the tenant: a selector that the server refuses, or a CRD that has gone.
		if code := client.Code(h.Err); code == http.StatusBadRequest || code == http.StatusNotFound && feed.Refused(h) {
			s.end(h.Err)
		}
	})
}

func (t *share) readable() bool {
	return t.kept || t.health.Ready && t.health.Err == nil && t.health.Waiting == ""
}
