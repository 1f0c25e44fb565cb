package lease

import (
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/kube/leaseform"
)

func (c *Coordinator) layoutName() string { return leaseform.LayoutName(c.config.Name) }

func (c *Coordinator) shardName(index int) string { return leaseform.ShardName(c.config.Name, index) }

func (c *Coordinator) selector() string { return leaseform.ComponentLabel + "=" + c.config.Name }

func (c *Coordinator) newLease(name, role string, shards int) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name:        name,
		Labels:      map[string]string{leaseform.ComponentLabel: c.config.Name, leaseform.RoleLabel: role},
		Annotations: map[string]string{leaseform.ShardsAnnotation: strconv.Itoa(shards)},
	}}
}

func hold(l *coordinationv1.Lease, holder string, duration time.Duration) *coordinationv1.Lease {
	l.Spec.HolderIdentity = &holder
	l.Spec.LeaseDurationSeconds = new(int32(duration / time.Second))
	l.Spec.RenewTime = new(metav1.NowMicro())
	return l
}

func setShards(l *coordinationv1.Lease, shards int) {
	metav1.SetMetaDataAnnotation(&l.ObjectMeta, leaseform.ShardsAnnotation, strconv.Itoa(shards))
}

func versionOf(l *coordinationv1.Lease) uint64 {
	version, _ := strconv.ParseUint(l.ResourceVersion, 10, 64) // Leases are built in, so it is a number
	return version
}

func unchanged(l *coordinationv1.Lease) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &l.UID, ResourceVersion: &l.ResourceVersion}}
}
