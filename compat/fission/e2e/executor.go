// Package e2e runs Fission's own newdeploy executor, unmodified, on Tenantry's informers.
// It is a module of its own so that Tenantry does not depend on Fission.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/fission/fission/pkg/executor/executortype"
	"github.com/fission/fission/pkg/executor/executortype/newdeploy"
	fetcher "github.com/fission/fission/pkg/fetcher/config"
	"github.com/fission/fission/pkg/generated/clientset/versioned"
	fissioninformers "github.com/fission/fission/pkg/generated/informers/externalversions"
	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubeinformers "k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/fission"
)

const workloadSelector = "executorType=newdeploy"

// clients is what Fission's executor needs besides informers.
type clients struct {
	log     *zap.Logger
	fission versioned.Interface
	kube    kubernetes.Interface
	fetcher *fetcher.Config
}

// executors has one executor for each tenant, because MakeNewDeploy copies its factories once.
type executors struct {
	clients
	namespaces   *fission.NamespaceManager
	functions    *tenantry.View[*fv1.Function]
	environments *tenantry.View[*fv1.Environment]
	deployments  *tenantry.View[*appsv1.Deployment]
	services     *tenantry.View[*corev1.Service]

	mu       sync.Mutex // guards byTenant
	byTenant map[string]*executor
}

type executor struct {
	executortype.ExecutorType
	resources fissioninformers.SharedInformerFactory
}

func newExecutors(restConfig *rest.Config, config fission.Config, c clients) (*executors, error) {
	config.Scheme = runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(config.Scheme), fv1.AddToScheme(config.Scheme)); err != nil {
		return nil, err
	}
	namespaces, err := fission.NewNamespaceManager(restConfig, config)
	if err != nil {
		return nil, err
	}
	e := &executors{clients: c, namespaces: namespaces, byTenant: map[string]*executor{}}
	mgr, workloads := namespaces.Manager(), tenantry.WatchOptions{LabelSelector: workloadSelector}
	var errs [5]error
	e.functions, errs[0] = tenantry.Watch[*fv1.Function](mgr, tenantry.WatchOptions{})
	e.environments, errs[1] = tenantry.Watch[*fv1.Environment](mgr, tenantry.WatchOptions{})
	e.deployments, errs[2] = tenantry.Watch[*appsv1.Deployment](mgr, workloads)
	e.services, errs[3] = tenantry.Watch[*corev1.Service](mgr, workloads)
	errs[4] = namespaces.Subscribe(fission.NamespaceSubscriber{Name: "newdeploy", AddFunc: e.add, RemoveFunc: e.remove})
	return e, errors.Join(errs[:]...)
}

func (e *executors) add(ctx context.Context, t tenantry.Tenant) error {
	resources := fissioninformers.NewSharedInformerFactory(e.fission, 0)
	resources.InformerFor(&fv1.Function{}, use[versioned.Interface](e.functions.InformerIn(t.Name)))
	resources.InformerFor(&fv1.Environment{}, use[versioned.Interface](e.environments.InformerIn(t.Name)))

	home := e.namespaces.Resolver().GetFunctionNS(t.Name)
	workloads := kubeinformers.NewSharedInformerFactory(e.kube, 0)
	deployments := workloads.InformerFor(&appsv1.Deployment{}, use[kubernetes.Interface](e.deployments.InformerIn(home)))
	services := workloads.InformerFor(&corev1.Service{}, use[kubernetes.Interface](e.services.InformerIn(home)))
	if !deployments.HasSynced() || !services.HasSynced() { // only a redirect can lag, and Add is retried
		return fmt.Errorf("the function namespace %s is not loaded yet", home)
	}

	// Fission deletes a function's Deployment if its context ends during a start-up.
	made, err := newdeploy.MakeNewDeploy(context.WithoutCancel(ctx), e.log, e.fission, e.kube, e.fetcher,
		e.namespaces.InstanceID(t),
		map[string]fissioninformers.SharedInformerFactory{t.Name: resources},
		map[string]kubeinformers.SharedInformerFactory{home: workloads}, nil)
	if err != nil {
		return err
	}
	t.Go(func(ctx context.Context) {
		resources.Start(ctx.Done())
		<-ctx.Done()
		resources.Shutdown()
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	e.byTenant[t.Name] = &executor{made, resources}
	return nil
}

// use makes a generated factory take an informer in place of the one it would build.
func use[Client any](informer cache.SharedIndexInformer) func(Client, time.Duration) cache.SharedIndexInformer {
	return func(Client, time.Duration) cache.SharedIndexInformer { return informer }
}

func (e *executors) remove(_ context.Context, t tenantry.Tenant, _ fission.RemovalStrategy) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.byTenant, t.Name)
	return nil
}

// of returns nil for a namespace that is not served.
func (e *executors) of(namespace string) *executor {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.byTenant[namespace]
}
