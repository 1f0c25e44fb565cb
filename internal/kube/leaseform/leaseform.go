// Package leaseform is the stored form of a component's Leases. Later releases must read all of it.
package leaseform

import (
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/tenantry/tenantry/internal/kube/client"
)

// The labels and the annotation of every Lease, and the values of RoleLabel.
const (
	ComponentLabel   = "tenantry.io/component"
	RoleLabel        = "tenantry.io/lease"
	ShardsAnnotation = "tenantry.io/shards"

	RoleLayout  = "layout"
	RoleReplica = "replica"
	RoleShard   = "shard"
)

// Resource is where the server keeps Leases.
var Resource = client.Resource{GroupVersionResource: coordinationv1.SchemeGroupVersion.WithResource("leases"), Namespaced: true}

// Quarantine holds a shard's Lease that was made anew. Nobody renews it, so the
// shard rests for one duration, in which the holder of the old Lease stops.
const Quarantine = "tenantry.io/quarantine"

// LayoutName names the Lease that records a component's number of shards.
func LayoutName(component string) string { return component + "-layout" }

// ShardName names the Lease of one shard.
func ShardName(component string, index int) string {
	return component + "-shard-" + strconv.Itoa(index)
}

// Holder is empty if the Lease is free.
func Holder(l *coordinationv1.Lease) string { return ptr.Deref(l.Spec.HolderIdentity, "") }

// Duration is how long a renewal lasts.
func Duration(l *coordinationv1.Lease) time.Duration {
	return time.Duration(ptr.Deref(l.Spec.LeaseDurationSeconds, 0)) * time.Second
}

// Shards is the number of shards that a Lease's writer works with, or 0.
func Shards(l *coordinationv1.Lease) int {
	const most = 1 << 16 // beyond any Options.Shards: the annotation is damaged
	if n, err := strconv.Atoi(l.Annotations[ShardsAnnotation]); err == nil && n > 0 && n <= most {
		return n
	}
	return 0
}
