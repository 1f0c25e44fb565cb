// Package clientgo moves a client-go controller to Tenantry. The controller is
// the same before and after: only the making of its factory changes.
package clientgo

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
)

// runController reports each new ConfigMap, with how many its namespace has.
func runController(ctx context.Context, factory informers.SharedInformerFactory, report func(string)) error {
	configMaps := factory.Core().V1().ConfigMaps()
	_, err := configMaps.TypedInformer().AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*corev1.ConfigMap]{
		AddFunc: func(cm *corev1.ConfigMap) {
			if all, err := configMaps.Lister().ConfigMaps(cm.Namespace).List(labels.Everything()); err == nil {
				report(fmt.Sprintf("%s/%s, one of %d", cm.Namespace, cm.Name, len(all)))
			}
		},
	})
	if err != nil {
		return err
	}
	factory.StartWithContext(ctx)
	<-ctx.Done()
	factory.Shutdown()
	return nil
}
