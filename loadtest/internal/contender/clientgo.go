package contender

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenantry/tenantry/loadtest/internal/function"
)

// startClusterWide runs one informer for each kind, and filters by tenant in the handler.
func startClusterWide(ctx context.Context, j *job) error {
	tenants := sets.New(j.Tenants...)
	f, err := newFactories(j, func(object metav1.Object, c change) {
		if tenants.Has(object.GetNamespace()) {
			j.handler.observe(object, c)
		}
	})
	if err != nil {
		return err
	}
	return f.run(ctx, metav1.NamespaceAll)
}

// startPerNamespace runs an informer factory for each tenant.
func startPerNamespace(ctx context.Context, j *job) error {
	f, err := newFactories(j, j.handler.observe)
	switch {
	case err != nil:
		return err
	case j.Follow:
		return f.follow(ctx, j)
	}
	return f.run(ctx, j.Tenants...)
}

// factories starts client-go's informer factories.
type factories struct {
	client    kubernetes.Interface
	functions rest.Interface // nil unless they are watched
	observe   observer
	transform cache.TransformFunc
	tweak     func(*metav1.ListOptions)
}

func newFactories(j *job, observe observer) (f *factories, err error) {
	config := rest.CopyConfig(j.config)
	config.ContentType = runtime.ContentTypeProtobuf
	strip := ctrlcache.TransformStripManagedFields()
	f = &factories{observe: observe, tweak: func(*metav1.ListOptions) {}, transform: func(object any) (any, error) {
		time.Sleep(j.Transform)
		return strip(object)
	}}
	if j.Name == PerNamespaceConsistent {
		f.tweak = consistently
	}
	f.client, err = kubernetes.NewForConfig(config)
	if err == nil && j.Functions {
		f.functions, err = function.NewClient(config)
	}
	return f, err
}

// consistently turns a reflector's first LIST, which accepts any version, into a consistent one.
func consistently(o *metav1.ListOptions) {
	if o.ResourceVersion == "0" {
		o.ResourceVersion = ""
	}
}

// run starts a factory for each namespace, and returns once all have synced.
func (f *factories) run(ctx context.Context, namespaces ...string) error {
	var handlers informerHandlers
	for _, namespace := range namespaces {
		factory := informers.NewSharedInformerFactoryWithOptions(f.client, 0,
			informers.WithNamespace(namespace), informers.WithTransform(f.transform), informers.WithTweakListOptions(f.tweak))
		core := factory.Core().V1()
		err := errors.Join(
			onChange[*corev1.Pod](&handlers, core.Pods().Informer(), f.observe),
			onChange[*appsv1.Deployment](&handlers, factory.Apps().V1().Deployments().Informer(), f.observe),
			onChange[*corev1.Service](&handlers, core.Services().Informer(), f.observe),
			onChange[*corev1.ConfigMap](&handlers, core.ConfigMaps().Informer(), f.observe),
			onChange[*corev1.Secret](&handlers, core.Secrets().Informer(), f.observe))
		if err == nil && f.functions != nil {
			err = onChange[*function.Function](&handlers, f.functionsOf(factory, namespace), f.observe)
		}
		if err != nil {
			return err
		}
		factory.StartWithContext(ctx)
	}
	return handlers.awaitSync(ctx)
}

func (f *factories) functionsOf(factory informers.SharedInformerFactory, namespace string) informer {
	return factory.InformerFor(&function.Function{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		source := cache.NewFilteredListWatchFromClient(f.functions, function.Resource.Resource, namespace, f.tweak)
		return cache.NewSharedIndexInformer(source, &function.Function{}, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	})
}

// follow starts and stops a factory as each namespace gains and loses the label. No join
// waits for another, and none polls.
func (f *factories) follow(ctx context.Context, j *job) error {
	labelled := informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.LabelSelector = j.Selector })
	namespaces := informers.NewSharedInformerFactoryWithOptions(f.client, 0, labelled)
	stops := map[string]context.CancelFunc{} // a handler is called serially
	var handlers informerHandlers
	err := onChange[*corev1.Namespace](&handlers, namespaces.Core().V1().Namespaces().Informer(), func(ns metav1.Object, c change) {
		switch name := ns.GetName(); c {
		case added:
			membership, stop := context.WithCancel(ctx)
			stops[name] = stop
			go func() {
				if err := f.run(membership, name); err == nil {
					j.handler.joined(name)
				} else if membership.Err() == nil {
					j.fail(err)
				}
			}()
		case deleted:
			stops[name]()
			delete(stops, name)
		case updated:
		}
	})
	if err != nil {
		return err
	}
	namespaces.StartWithContext(ctx)
	return handlers.awaitSync(ctx)
}

// An informer is client-go's or controller-runtime's.
type informer interface {
	AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error)
}

type informerHandlers []cache.ResourceEventHandlerRegistration

func onChange[T metav1.Object](handlers *informerHandlers, source informer, observe observer) error {
	registration, err := source.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { observe(object.(T), added) },
		UpdateFunc: func(_, object any) { observe(object.(T), updated) },
		DeleteFunc: func(object any) {
			if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = tombstone.Obj
			}
			observe(object.(T), deleted)
		},
	})
	*handlers = append(*handlers, registration)
	return err
}

// awaitSync does not use WaitForCacheSync, whose polling would add up to 100 ms to a peer's time.
func (handlers informerHandlers) awaitSync(ctx context.Context) error {
	for _, registration := range handlers {
		if err := await(ctx, registration.HasSyncedChecker().Done()); err != nil {
			return err
		}
	}
	return nil
}
