// Package executor has the hooks of Fission's executor: its requests, its warm Pods and its idle reaper.
package executor

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/fission/fission/pkg/executor/fscache"
	"github.com/fission/fission/pkg/utils"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
	"github.com/tenantry/tenantry/compat/fission/bundle/tenancy"
)

const (
	// handOver bounds a request's wait for its tenant, and lag the wait for a namespace to become one.
	handOver = 20 * time.Second
	lag      = 2 * time.Second
)

// process is set by Setup, before the manager starts.
var process struct {
	tenants *tenantry.Manager
	client  client.Client
	events  *tenantry.View[*corev1.Event]
}

// Setup has each tenant's warm Pods adopted when it joins, and forgotten when it leaves.
func Setup(mgr ctrl.Manager, warm *fscache.FunctionServiceCache) (err error) {
	if !tenancy.On() {
		return nil
	}
	if process.tenants, err = ctrlcache.ManagerOf(mgr.GetCache()); err != nil {
		return err
	}
	process.client = mgr.GetClient()
	process.events, err = tenantry.Watch[*corev1.Event](process.tenants, tenantry.WatchOptions{
		Scope: tenantry.ScopeNamespaced, FieldSelector: "source=fetcher,involvedObject.kind=Pod,type=Normal",
	})
	if err != nil {
		return err
	}
	a := adopter{mgr.GetClient(), warm}
	return process.tenants.Subscribe(tenantry.Subscriber{Name: "fission/adoption", Add: a.adopt, Remove: a.forget})
}

// StandsBy reports whether another executor has the work.
func StandsBy() bool { return tenancy.On() && !process.tenants.Standing("any").Owned }

// Admit holds a request until this executor serves its function's tenant. If it does not come to, Admit answers.
func Admit(w http.ResponseWriter, r *http.Request, fn *fv1.Function) bool {
	if !tenancy.On() {
		return true
	}
	began, workloads := time.Now(), utils.DefaultNSResolver().GetFunctionNS(fn.Namespace)
	err := wait.PollUntilContextTimeout(r.Context(), 20*time.Millisecond, handOver, true, func(context.Context) (bool, error) {
		if time.Since(began) > lag && !process.tenants.Standing(fn.Namespace).Selected {
			return false, tenantry.ErrNotTenant
		}
		return process.tenants.Active(fn.Namespace) && process.tenants.Active(workloads), nil
	})
	if err != nil {
		http.Error(w, fmt.Sprintf("this executor does not serve the namespace %q: %v", fn.Namespace, err), http.StatusServiceUnavailable)
	}
	return err == nil
}

// EventInformers gives the fetchers' Events of one reason, in all tenants.
func EventInformers(ctx context.Context, kube kubernetes.Interface, reason string) map[string]toolscache.SharedInformer {
	if !tenancy.On() {
		return utils.GetInformerEventChecker(ctx, kube, reason)
	}
	return map[string]toolscache.SharedInformer{"": withReason{process.events.Informer(), reason}}
}

type withReason struct {
	toolscache.SharedInformer
	reason string
}

func (i withReason) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.SharedInformer.AddEventHandler(toolscache.FilteringResourceEventHandler{Handler: handler, FilterFunc: func(object any) bool {
		event, ok := object.(*corev1.Event)
		return ok && event.Reason == i.reason
	}})
}

// Owners gives the idle reaper the Environments and Functions of what it may reap, from memory.
func Owners(ctx context.Context, cache *fscache.FunctionServiceCache) (map[types.UID]struct{}, map[types.UID]fv1.Function, error) {
	services, err := cache.ListOld(0)
	services = append(services, warmPods(cache)...)
	environments, functions := map[types.UID]struct{}{}, map[types.UID]fv1.Function{}
	for _, s := range services {
		var env fv1.Environment
		if s.Environment != nil && process.client.Get(ctx, client.ObjectKeyFromObject(s.Environment), &env) == nil {
			environments[env.UID] = struct{}{}
		}
		var fn fv1.Function
		switch err := process.client.Get(ctx, client.ObjectKey{Namespace: s.Function.Namespace, Name: s.Function.Name}, &fn); {
		case err == nil:
			functions[fn.UID] = fn
		case !apierrors.IsNotFound(err): // its timeout is unknown, so the Pod stays
			functions[s.Function.UID] = fv1.Function{Spec: fv1.FunctionSpec{IdleTimeout: new(math.MaxInt32)}}
		}
	}
	return environments, functions, err
}

func warmPods(cache *fscache.FunctionServiceCache) (services []*fscache.FuncSvc) {
	for _, value := range cache.PodToFsvc.Range {
		if s, ok := value.(*fscache.FuncSvc); ok {
			services = append(services, s)
		}
	}
	return services
}
