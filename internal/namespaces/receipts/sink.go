package receipts

import (
	"maps"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/lifecycle"
	"github.com/tenantry/tenantry/internal/part"
)

// sink follows the receipts, so that neither a restart nor a hand-over needs a request for each tenant.
type sink struct{ k *Keeper }

func (s sink) decode(o *wire.Object) (r key, uid types.UID, ok bool) {
	var lease coordinationv1.Lease
	if err := wire.Unmarshal(o.Format, o.Raw, &lease); err != nil {
		s.k.config.Feeds.Log.Error(err, "Cannot decode a Lease")
	}
	r, uid = read(&lease)
	return r, uid, lease.Name == s.k.nameOf(r)
}

// Event wakes nobody for a new receipt: it is a running process's, whose tenant may not be ours yet.
func (s sink) Event(deleted bool, o *wire.Object) {
	r, uid, ok := s.decode(o)
	if !ok {
		return
	}
	s.k.mu.Lock()
	defer s.k.mu.Unlock()
	if deleted {
		s.k.lose(r)
	} else {
		s.k.stored[r] = uid
	}
}

// lose has a receipt stored again if its tenant is still there. The lock is held.
func (k *Keeper) lose(r key) {
	delete(k.stored, r)
	if k.added[r] {
		k.config.Table.Poke(r.tenant, k.subscribers[r.subscriber].part)
	}
}

func (s sink) Load() feed.Load {
	found := map[key]types.UID{}
	add := func(o *wire.Object) {
		if r, uid, ok := s.decode(o); ok {
			found[r] = uid
		}
	}
	return feed.LoadOf(add, func(string) {
		k := s.k
		k.mu.Lock()
		defer k.mu.Unlock()
		for r := range k.stored {
			if _, there := found[r]; !there {
				k.lose(r)
			}
		}
		maps.Copy(k.stored, found)
		k.loaded = true
		k.answer()
		k.wake()
	})
}

func (s sink) Health(h part.Health) {
	if h.Err == nil {
		return
	}
	s.k.mu.Lock()
	defer s.k.mu.Unlock()
	s.k.trouble = h.Err
	s.k.answer()
}

func (k *Keeper) answer() {
	if !lifecycle.Closed(k.answered) {
		close(k.answered)
	}
}
