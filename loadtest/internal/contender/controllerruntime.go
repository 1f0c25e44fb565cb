package contender

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenantry/tenantry/loadtest/internal/function"
)

// startControllerRuntime runs controller-runtime's cache with the tenants as its
// DefaultNamespaces. It picks protobuf by itself.
func startControllerRuntime(ctx context.Context, j *job) error {
	log.SetLogger(klog.Background())
	namespaces := map[string]ctrlcache.Config{}
	for _, namespace := range j.Tenants {
		namespaces[namespace] = ctrlcache.Config{}
	}
	c, err := ctrlcache.New(j.config, ctrlcache.Options{DefaultNamespaces: namespaces, DefaultTransform: ctrlcache.TransformStripManagedFields()})
	if err != nil {
		return err
	}
	var handlers informerHandlers
	err = errors.Join(
		handleCached(ctx, &handlers, c, &corev1.Pod{}, j.handler),
		handleCached(ctx, &handlers, c, &appsv1.Deployment{}, j.handler),
		handleCached(ctx, &handlers, c, &corev1.Service{}, j.handler),
		handleCached(ctx, &handlers, c, &corev1.ConfigMap{}, j.handler),
		handleCached(ctx, &handlers, c, &corev1.Secret{}, j.handler))
	if err == nil && j.Functions {
		err = handleCached(ctx, &handlers, c, &function.Function{}, j.handler)
	}
	if err != nil {
		return err
	}
	go func() {
		if err := c.Start(ctx); err != nil {
			j.fail(fmt.Errorf("the cache stopped: %w", err))
		}
	}()
	return handlers.awaitSync(ctx)
}

func handleCached[T client.Object](ctx context.Context, handlers *informerHandlers, c ctrlcache.Cache, kind T, h *handler) error {
	source, err := c.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	return onChange[T](handlers, source, h.observe)
}
