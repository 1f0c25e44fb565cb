package lease

import (
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// What is stored in the cluster. Later releases must read all of it.
const (
	componentLabel   = "tenantry.io/component"
	roleLabel        = "tenantry.io/lease"
	shardsAnnotation = "tenantry.io/shards"

	roleLayout  = "layout"
	roleReplica = "replica"
	roleShard   = "shard"

	// quarantine holds a shard's Lease that was made anew. Nobody renews it, so the
	// shard rests for one duration, in which the holder of the old Lease stops.
	quarantine = "tenantry.io/quarantine"
)

func (c *Coordinator) layoutName() string { return c.host.Name + "-layout" }

func (c *Coordinator) shardName(index int) string {
	return c.host.Name + "-shard-" + strconv.Itoa(index)
}

func (c *Coordinator) selector() string { return componentLabel + "=" + c.host.Name }

func (c *Coordinator) newLease(name, role string, shards int) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name:        name,
		Labels:      map[string]string{componentLabel: c.host.Name, roleLabel: role},
		Annotations: map[string]string{shardsAnnotation: strconv.Itoa(shards)},
	}}
}

func hold(l *coordinationv1.Lease, holder string, duration time.Duration) *coordinationv1.Lease {
	l.Spec.HolderIdentity = &holder
	l.Spec.LeaseDurationSeconds = new(int32(duration / time.Second))
	l.Spec.RenewTime = new(metav1.NowMicro())
	return l
}

func holderOf(l *coordinationv1.Lease) string { return ptr.Deref(l.Spec.HolderIdentity, "") }

func durationOf(l *coordinationv1.Lease) time.Duration {
	return time.Duration(ptr.Deref(l.Spec.LeaseDurationSeconds, 0)) * time.Second
}

// shardsOf is the number of shards that a Lease's writer works with, or 0.
func shardsOf(l *coordinationv1.Lease) int {
	const most = 1 << 16 // beyond any Options.Shards: the annotation is damaged
	if n, err := strconv.Atoi(l.Annotations[shardsAnnotation]); err == nil && n > 0 && n <= most {
		return n
	}
	return 0
}

func setShards(l *coordinationv1.Lease, shards int) {
	metav1.SetMetaDataAnnotation(&l.ObjectMeta, shardsAnnotation, strconv.Itoa(shards))
}

func versionOf(l *coordinationv1.Lease) uint64 {
	version, _ := strconv.ParseUint(l.ResourceVersion, 10, 64) // Leases are built in, so it is a number
	return version
}

func unchanged(l *coordinationv1.Lease) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &l.UID, ResourceVersion: &l.ResourceVersion}}
}
