package lease

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/tenantry/tenantry/internal/kube/leaseform"
)

// lock is a term's resourcelock.Interface. Unlike client-go's it knows the
// epoch, ends the term as soon as the Lease is found to be another's, never
// makes a deleted Lease again, and counts the time for which the observer has
// already seen the Lease unrenewed. The elector alone calls it.
type lock struct {
	term   *term
	latest *coordinationv1.Lease
}

func (l *lock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	t, c := l.term, l.term.coordinator
	ctx, cancel := context.WithTimeout(ctx, c.requestTimeout())
	defer cancel()
	found, err := c.leases.Get(ctx, t.from.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, nil, err
	}
	ours := err == nil && leaseform.Holder(found) == c.identity
	if err != nil || found.UID != t.from.UID || !ours && found.ResourceVersion != t.from.ResourceVersion {
		t.lose(errTaken)
		return nil, nil, errTaken
	}
	l.latest = found
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&found.Spec)
	if !ours {
		record.HolderIdentity = "" // it is the version that was seen to be free or expired
	}
	raw, err := json.Marshal(record)
	return record, raw, err
}

func (l *lock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	t, c := l.term, l.term.coordinator
	if l.latest == nil {
		return errors.New("the Lease has not been read")
	}
	ctx, cancel := context.WithTimeout(ctx, c.requestTimeout())
	defer cancel()
	next := l.latest.DeepCopy()
	next.Spec = resourcelock.LeaderElectionRecordToLeaseSpec(&record)
	setShards(next, c.config.Shards)
	sent := time.Now()
	written, err := c.leases.Update(ctx, next, metav1.UpdateOptions{})
	if err != nil {
		return err
	}
	l.latest = written
	t.renewed(versionOf(written), sent)
	return nil
}

func (l *lock) Create(context.Context, resourcelock.LeaderElectionRecord) error { return errTaken }

func (l *lock) RecordEvent(string) {}

func (l *lock) Identity() string { return l.term.coordinator.identity }

func (l *lock) Describe() string { return l.term.from.Namespace + "/" + l.term.from.Name }
