package clientgo

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry"
)

// before has a factory for each namespace of a fixed list.
func before(ctx context.Context, client kubernetes.Interface, namespaces []string, report func(string)) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, namespace := range namespaces {
		factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace))
		group.Go(func() error { return runController(ctx, factory, report) })
	}
	return group.Wait()
}

// after has one factory for all tenants, whenever they join.
func after(ctx context.Context, config *rest.Config, client kubernetes.Interface, selector string, report func(string)) error {
	mgr, err := tenantry.New(config, tenantry.Options{Selector: selector})
	if err != nil {
		return err
	}
	configMaps, err := tenantry.Watch[*corev1.ConfigMap](mgr, tenantry.WatchOptions{})
	if err != nil {
		return err
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	factory.InformerFor(&corev1.ConfigMap{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return configMaps.Informer()
	})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return mgr.Run(ctx) })
	group.Go(func() error { return runController(ctx, factory, report) })
	return group.Wait()
}
