// Package contender holds Tenantry and its peers, set up to do the same job. Each runs
// in a process of its own, so that its memory and CPU time are its own, and takes
// orders from the scenario as lines of JSON.
package contender

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
)

// A Name is a contender and its setting, separated by a slash.
type Name string

// The peers load by streaming list, which is client-go's default, or by LIST.
const (
	ClusterWideStreaming       Name = "cluster-wide/streaming"
	ClusterWideList            Name = "cluster-wide/list"
	ClusterWideListHTTP1       Name = "cluster-wide/list-http1" // as Tenantry loads
	PerNamespaceStreaming      Name = "per-namespace/streaming"
	PerNamespaceList           Name = "per-namespace/list"
	PerNamespaceConsistent     Name = "per-namespace-consistent/list" // as fresh as a streaming list; only run when named
	ControllerRuntimeStreaming Name = "controller-runtime/streaming"
	ControllerRuntimeList      Name = "controller-runtime/list"
	TenantryCluster            Name = "tenantry/cluster"
	TenantryNamespaced         Name = "tenantry/namespaced"

	// These are whole managers, and only run when named.
	OperatorStock      Name = "operator/stock"
	OperatorShared     Name = "operator/shared"
	OperatorOwnTenants Name = "operator/own-tenants"
)

// A Spec tells a contender what to do.
type Spec struct {
	Name       Name
	Kubeconfig string
	Selector   string   // Tenantry finds the tenants by this
	Tenants    []string // the peers are told them, which spares them a Namespace watch
	Objects    int      // how many the tenants hold
	Profile    string   // if set, the start of the paths of a CPU and a heap profile

	Functions bool // watch that custom resource too
	// Follow has the contender record each Join, and the per-namespace peer find its tenants by Selector.
	Follow bool

	Transform time.Duration // if set, a Transform takes this long for each object

	FaultShare float64 // of the requests
	Install    string  // if set, the daemon's config file, by which Tenantry provisions and keeps conditions
}

// Shards is how many Tenantry runs with, which is its default.
const Shards = 16

// IsTenantry tells Tenantry from its peers.
func (n Name) IsTenantry() bool { return strings.HasPrefix(string(n), "tenantry") }

// A job is what every contender is given.
type job struct {
	Spec
	config  *rest.Config
	handler *handler
	fail    context.CancelCauseFunc     // reports that something running in the background has stopped
	manager *tenantry.Manager           // set by Tenantry when it starts
	lists   []func(tenant string) error // of Tenantry's views
	metrics *prometheus.Registry        // of the manager
}

// An entry's start returns once the contender says that it is synced. It runs on until ctx ends.
type entry struct {
	name  Name
	start func(context.Context, *job) error
	env   []string
}

var (
	byStreaming = []string{"KUBE_FEATURE_WatchListClient=true"}
	byList      = []string{"KUBE_FEATURE_WatchListClient=false"}
)

var entries = []entry{
	{ClusterWideStreaming, startClusterWide, byStreaming},
	{ClusterWideList, startClusterWide, byList},
	{ClusterWideListHTTP1, startClusterWide, append([]string{"DISABLE_HTTP2=true"}, byList...)},
	{PerNamespaceStreaming, startPerNamespace, byStreaming},
	{PerNamespaceList, startPerNamespace, byList},
	{PerNamespaceConsistent, startPerNamespace, byList},
	{ControllerRuntimeStreaming, startControllerRuntime, byStreaming},
	{ControllerRuntimeList, startControllerRuntime, byList},
	{TenantryNamespaced, startTenantry(tenantry.WatchOptions{Scope: tenantry.ScopeNamespaced}), nil},
	{TenantryCluster, startTenantry(tenantry.WatchOptions{Scope: tenantry.ScopeCluster}), nil},
	{OperatorStock, startOperator(false), byList},
	{OperatorShared, startOperator(true), nil},
	{OperatorOwnTenants, startOperator(true, ctrlcache.OwnTenantsOnly), nil},
}

func find(name Name) (entry, error) {
	i := slices.IndexFunc(entries, func(e entry) bool { return e.name == name })
	if i < 0 {
		return entry{}, unknown(string(name))
	}
	return entries[i], nil
}

func unknown(name string) error {
	return fmt.Errorf("unknown contender %q; choose from %s", name, Choices())
}

// Choices lists every contender, for messages.
func Choices() string {
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = string(e.name)
	}
	return strings.Join(names, ", ")
}

// Select returns the contenders that the patterns name in full or by the part before
// the slash, or the usual ones if there are no patterns.
func Select(patterns []string) ([]Name, error) {
	for _, pattern := range patterns {
		if !slices.ContainsFunc(entries, func(e entry) bool { return e.matches(pattern) }) {
			return nil, unknown(pattern)
		}
	}
	var names []Name
	for _, e := range entries {
		if len(patterns) == 0 && e.name != PerNamespaceConsistent && !e.matches("operator") || slices.ContainsFunc(patterns, e.matches) {
			names = append(names, e.name)
		}
	}
	return names, nil
}

func (e entry) matches(pattern string) bool {
	return string(e.name) == pattern || strings.HasPrefix(string(e.name), pattern+"/")
}
