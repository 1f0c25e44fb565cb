package contender

import (
	"context"
	"errors"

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
)

// startClusterWide runs one informer for each kind, and filters by tenant in the handler.
func startClusterWide(ctx context.Context, j *job) error {
	tenants := sets.New(j.Tenants...)
	return startFactories(ctx, j.config, []string{metav1.NamespaceAll}, func(object metav1.Object, c change) {
		if tenants.Has(object.GetNamespace()) {
			j.handler.observe(object, c)
		}
	})
}

// startPerNamespace runs an informer factory for each tenant.
func startPerNamespace(ctx context.Context, j *job) error {
	return startFactories(ctx, j.config, j.Tenants, j.handler.observe)
}

func startFactories(ctx context.Context, config *rest.Config, namespaces []string, observe observer) error {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	var handlers informerHandlers
	for _, namespace := range namespaces {
		factory := informers.NewSharedInformerFactoryWithOptions(client, 0,
			informers.WithNamespace(namespace), informers.WithTransform(ctrlcache.TransformStripManagedFields()))
		core := factory.Core().V1()
		err := errors.Join(
			onChange[*corev1.Pod](&handlers, core.Pods().Informer(), observe),
			onChange[*appsv1.Deployment](&handlers, factory.Apps().V1().Deployments().Informer(), observe),
			onChange[*corev1.Service](&handlers, core.Services().Informer(), observe),
			onChange[*corev1.ConfigMap](&handlers, core.ConfigMaps().Informer(), observe),
			onChange[*corev1.Secret](&handlers, core.Secrets().Informer(), observe))
		if err != nil {
			return err
		}
		factory.StartWithContext(ctx)
	}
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
