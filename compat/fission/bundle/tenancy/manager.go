// Package tenancy is what the patched Fission calls to follow its tenants through ctrlcache. Outside
// Fission's dynamic mode each function leaves things as stock has them.
package tenancy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/fission/fission/pkg/utils"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
	kube "github.com/tenantry/tenantry/internal/kube/client"
)

// The components that do more than follow the tenants. The executor's name is also that of its condition and its Leases.
const (
	Executor = "fission-executor"
	Router   = "fission-router"
)

// On reports whether Tenantry serves this process.
func On() bool { return utils.DynamicNamespacesEnabled() }

// NewManager is ctrl.NewManager with a cache that holds the tenants only.
func NewManager(component string, config *rest.Config, options ctrl.Options) (ctrl.Manager, error) {
	if !On() {
		return ctrl.NewManager(config, options)
	}
	fixed := utils.DefaultNSResolver().FissionNSWithOptions(utils.WithBuilderNs(), utils.WithFunctionNs(), utils.WithDefaultNs())
	// One shard, since the router knows one address for the executor.
	tenants := tenantry.Options{
		Name: component, Namespaces: slices.Sorted(maps.Keys(fixed)), Shards: 1, Workers: 16,
		Logger: options.Logger.WithName("tenantry"), Registerer: metrics.Registry,
	}
	options.Cache.DefaultTransform = cache.TransformStripManagedFields()
	options.NewCache, options.NewClient = ctrlcache.New(tenants), newClient
	if component == Executor {
		if err := forExecutor(&options, tenants); err != nil {
			return nil, err
		}
	}
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := follow(ctx, mgr, fixed, component == Router); err != nil {
		return nil, fmt.Errorf("cannot follow the tenants: %w", err)
	}
	return mgr, nil
}

func forExecutor(options *ctrl.Options, tenants tenantry.Options) error {
	// Conditions need a selector. This one matches no namespace, so that FissionTenants alone decide.
	tenants.Selector, tenants.Conditions = "!"+corev1.LabelMetadataName, true
	tenants.Coordination = &tenantry.Coordination{Namespace: cmp.Or(os.Getenv("POD_NAMESPACE"), kube.OwnNamespace()), LeaseDuration: 30 * time.Second}
	options.LeaderElection = false // the shard's Lease elects
	options.NewCache = ctrlcache.Namespaced(ctrlcache.New(tenants), &corev1.Secret{}, &corev1.ConfigMap{}, &appsv1.ReplicaSet{})

	anyType, err := labels.Parse(fv1.EXECUTOR_TYPE)
	for kind, by := range options.Cache.ByObject {
		by.Namespaces = nil
		switch kind.(type) {
		case *corev1.Secret, *corev1.ConfigMap:
			by.Transform = onlyVersion
		case *appsv1.Deployment, *appsv1.ReplicaSet: // adoption needs the pools' Deployments too
			by.Label = anyType
		}
		options.Cache.ByObject[kind] = by
	}
	return err
}

// onlyVersion keeps no data, since the executor only needs to know that a Secret or a ConfigMap has changed.
func onlyVersion(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Secret:
		o.Data = nil
	case *corev1.ConfigMap:
		o.Data, o.BinaryData = nil, nil
	}
	if o, ok := object.(client.Object); ok {
		o.SetAnnotations(nil) // kubectl keeps a copy of the data there
		o.SetManagedFields(nil)
	}
	return object, nil
}

// OrAllNamespaces widens a process's list of namespaces, for one that does not follow the tenants
// and must not take what belongs to them for unused.
func OrAllNamespaces(listed map[string]string) map[string]string {
	if On() {
		return map[string]string{"": ""}
	}
	return listed
}

// Lasting is a Function's metadata without what changes by itself. It goes into a Pod template, which must
// come out the same when the next executor adopts the Deployment.
func Lasting(meta *metav1.ObjectMeta) *metav1.ObjectMeta {
	if !On() {
		return meta
	}
	lasting := *meta
	lasting.ResourceVersion, lasting.Finalizers, lasting.ManagedFields = "", nil, nil
	return &lasting
}
