package receipts

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

func (k *Keeper) wake() {
	select {
	case k.woken <- struct{}{}:
	default:
	}
}

// A debt is the Removes that one namespace is owed.
type debt struct {
	uid   types.UID
	parts []*part.Part
}

// settleDebts looks for debts whenever this process may have come into some, until ctx ends.
func (k *Keeper) settleDebts(ctx context.Context) {
	var unsettled map[string]bool
	for tries := 0; ; tries++ {
		var again <-chan time.Time
		if len(unsettled) > 0 {
			again = time.After(dispatch.Backoff(tries))
		}
		only := unsettled
		select {
		case <-ctx.Done():
			return
		case <-k.woken:
			only, tries = nil, 0
		case <-again:
		}
		unsettled = map[string]bool{}
		for name, d := range k.debts(only) {
			admitted, err := k.admit(ctx, name, d)
			if err != nil && ctx.Err() == nil {
				k.config.Feeds.Log.Error(err, "Cannot tell why a tenant has left; retrying", "tenant", name)
			}
			if !admitted {
				unsettled[name] = true
			}
		}
	}
}

// debts returns those in this process's shards: of some namespaces, or of all if only is nil.
func (k *Keeper) debts(only map[string]bool) map[string]debt {
	k.mu.Lock()
	defer k.mu.Unlock()
	debts := map[string]debt{}
	for r, uid := range k.stored {
		s, standing := k.subscribers[r.subscriber], k.config.Table.Standing(r.tenant)
		if s != nil && s.acts() && standing.Owned && !standing.Selected && (only == nil || only[r.tenant]) && k.config.Parts.Find(r.subscriber) == s.part {
			debts[r.tenant] = debt{uid, append(debts[r.tenant].parts, s.part)}
		}
	}
	return debts
}

// admit hands a debt to the table. It asks the server first, since the watch on Namespaces may lag.
func (k *Keeper) admit(ctx context.Context, name string, d debt) (bool, error) {
	if k.config.Table.Standing(name).Member {
		return false, nil // it is leaving, which may settle the debt
	}
	ns, reason := shard.Namespace{Name: name, UID: d.uid}, part.Deselected
	if k.config.Discovery.Selector() != "" {
		// A list, which needs no right beyond those of the watch.
		query := feed.Query{Resource: client.Namespaces, Fields: fields.OneTermEqualSelector("metadata.name", name).String(), Form: feed.Protobuf}
		found, err := feed.Collect(ctx, k.config.Feeds, query, func(o *wire.Object) (now corev1.Namespace, err error) {
			err = wire.Unmarshal(o.Format, o.Raw, &now)
			return now, err
		})
		switch {
		case err != nil:
			return false, fmt.Errorf("cannot read the Namespace: %w", err)
		case len(found) == 0 || another(found[0].UID, d.uid):
			reason = part.Deleted
		case k.config.Discovery.Matches(name, found[0].Labels):
			return false, nil
		default:
			ns.Labels, ns.AnnotationValues, ns.Terminating = found[0].Labels, found[0].Annotations, found[0].DeletionTimestamp != nil
		}
	}
	return k.config.Table.Farewell(ns, reason, d.parts...), nil
}
