package tenantry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/namespaces/discovery"
)

const (
	maxShards = 1024
	minResync = 10 * time.Millisecond
)

// Options configures a Manager. Selector, Namespaces or both must be set. Every
// other field has a default.
type Options struct {
	// Name identifies the component: it names the condition, the field manager
	// and the Leases. Default "tenantry".
	Name string
	// Selector is a label selector for tenant namespaces. It never matches
	// kube-system, kube-public or kube-node-lease.
	Selector string
	// Namespaces are tenants whatever their labels. Without a Selector no right
	// on Namespace objects is needed, and tenants have no UID and no labels.
	Namespaces []string
	// Shards is the number of independently locked shards. Default 16, at most 1024.
	Shards int
	// Workers bounds the concurrent calls to each subscriber and each handler, per
	// shard. Default 4.
	Workers int
	// MaxLoads bounds the LISTs in flight. Default 16.
	MaxLoads int
	// Resync is the period in which each tenant's subscribers get one Resync.
	// Default 30 minutes.
	Resync time.Duration
	// DrainTimeout bounds a shutdown, a hand-over, and the delivery of a leaving
	// tenant's queued events. Default 20 seconds.
	DrainTimeout time.Duration
	// Conditions keeps the condition tenantry.io/<Name> on each tenant's Namespace.
	// It needs a Selector, and either one replica or Coordination.
	Conditions bool
	// Requires names components whose condition must be True before the ordinary
	// subscribers start for a tenant. It needs a Selector.
	Requires []string
	// Coordination spreads the shards over replicas. Without it, this process owns
	// them all.
	Coordination *Coordination
	// ReceiptNamespace holds the Leases of subscribers with SureRemove. Default: that of
	// Coordination, or else the Pod's own, or else "default".
	ReceiptNamespace string
	// Scheme maps Go types to kinds. Default: client-go's, with the built-in kinds.
	Scheme *runtime.Scheme
	// Logger receives structured logs. Default: none.
	Logger logr.Logger
	// Registerer receives the metrics. Default: none.
	Registerer prometheus.Registerer
}

// Coordination spreads shards over the replicas of one Name, through Leases.
type Coordination struct {
	// Namespace holds the Leases. Required.
	Namespace string
	// Identity names this replica, for people. A random suffix makes it unique to
	// the process. Default: the host name.
	Identity string
	// LeaseDuration is how long a dead replica's shards stay unserved, in whole
	// seconds. Default 15 seconds.
	LeaseDuration time.Duration
}

func (o Options) withDefaults() Options {
	o.Name = cmp.Or(o.Name, discovery.DefaultName)
	o.Shards = cmp.Or(o.Shards, discovery.DefaultShards)
	o.Workers = cmp.Or(o.Workers, 4)
	o.MaxLoads = cmp.Or(o.MaxLoads, 16)
	o.Resync = cmp.Or(o.Resync, 30*time.Minute)
	o.DrainTimeout = cmp.Or(o.DrainTimeout, 20*time.Second)
	o.Scheme = cmp.Or(o.Scheme, scheme.Scheme)
	o.Selector = strings.TrimSpace(o.Selector)
	o.Requires = slices.Compact(slices.Sorted(slices.Values(o.Requires)))
	if o.Coordination != nil {
		c := *o.Coordination
		c.LeaseDuration = cmp.Or(c.LeaseDuration, 15*time.Second)
		o.Coordination = &c
	}
	return o
}

// drainTime is how long work has to stop. The last twentieth of DrainTimeout is kept for what follows.
func (o Options) drainTime() time.Duration { return o.DrainTimeout - o.DrainTimeout/20 }

// validate reports every problem at once. The selector is nil if there is none.
func (o Options) validate() (selector labels.Selector, err error) {
	var problems []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf("tenantry: "+format, args...))
		}
	}
	checkName := func(field, name string) {
		why := validation.IsDNS1123Label(name)
		check(len(why) == 0, "Options.%s: bad name %q: %s", field, name, strings.Join(why, "; "))
	}
	if o.Selector == "" {
		check(len(o.Namespaces) > 0, "set Options.Selector, Options.Namespaces or both")
		check(!o.Conditions, "Options.Conditions needs a Selector: with a static list alone, Namespace objects are not read")
		check(len(o.Requires) == 0, "Options.Requires needs a Selector: with a static list alone, Namespace objects are not read")
	} else {
		selector, err = labels.Parse(o.Selector)
		check(err == nil, "Options.Selector: bad selector %q: %w", o.Selector, err)
	}
	checkName("Name", o.Name)
	for _, name := range o.Namespaces {
		checkName("Namespaces", name)
	}
	for _, name := range o.Requires {
		checkName("Requires", name)
		check(name != o.Name, "Options.Requires names this component, %q, which would wait for itself", name)
	}
	check(o.Shards > 0 && o.Shards <= maxShards, "Options.Shards is %d; use 1 to %d", o.Shards, maxShards)
	check(o.Workers > 0, "Options.Workers is %d; use 1 or more", o.Workers)
	check(o.MaxLoads > 0, "Options.MaxLoads is %d; use 1 or more", o.MaxLoads)
	check(o.Resync >= minResync, "Options.Resync is %s; use %s or more", o.Resync, minResync)
	check(o.DrainTimeout > 0, "Options.DrainTimeout is %s; use a positive duration", o.DrainTimeout)
	if o.ReceiptNamespace != "" {
		checkName("ReceiptNamespace", o.ReceiptNamespace)
	}
	if c := o.Coordination; c != nil {
		checkName("Coordination.Namespace", c.Namespace)
		check(c.LeaseDuration >= time.Second && c.LeaseDuration%time.Second == 0,
			"Options.Coordination.LeaseDuration is %s; use whole seconds, 1 or more", c.LeaseDuration)
	}
	return selector, errors.Join(problems...)
}

// receiptOwner comes before the defaults. Two components that have no Name must not
// take each other's tenants for their own that have left.
func (o Options) receiptOwner() string {
	choice := strings.Join(append(slices.Sorted(slices.Values(o.Namespaces)), strings.TrimSpace(o.Selector)), " ")
	return cmp.Or(o.Name, discovery.DefaultName+"-"+strconv.FormatUint(xxhash.Sum64String(choice), 36))
}

func (o Options) receiptNamespace() string {
	if named := cmp.Or(o.ReceiptNamespace, cmp.Or(o.Coordination, &Coordination{}).Namespace); named != "" {
		return named
	}
	return client.OwnNamespace()
}
