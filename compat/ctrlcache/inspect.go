package ctrlcache

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"strings"
	"sync"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// controller-runtime does not tell a cache whose handler it is given, so the cache looks at the handler's type.

// unsupported explains a change in controller-runtime that would switch a guard off.
func unsupported(change error) error {
	if change == nil {
		return nil
	}
	return fmt.Errorf("ctrlcache: this version of controller-runtime is not supported: %w; use the version in Tenantry's go.mod", change)
}

// controllerPackage is where the type of a controller's handlers is declared, as a trial shows it.
var controllerPackage = sync.OnceValues(func() (string, error) {
	var trial trialInformer
	err := (&source.Informer{Informer: &trial, Handler: &handler.EnqueueRequestForObject{}}).Start(context.Background(), &queue{})
	if err != nil {
		return "", unsupported(err)
	}
	return packageOfTrial(trial.handler)
})

func packageOfTrial(h toolscache.ResourceEventHandler) (string, error) {
	if !isStock(h) || !feedsOurQueue(h) {
		return "", unsupported(errors.New("a controller's handler does not show which queue it feeds"))
	}
	return packageOf(h), nil
}

type trialInformer struct {
	cache.Informer
	handler toolscache.ResourceEventHandler
}

func (t *trialInformer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, _ toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	t.handler = h
	return milestone{}, nil
}

func packageOf(h toolscache.ResourceEventHandler) string {
	if value := reflect.Indirect(reflect.ValueOf(h)); value.IsValid() {
		return value.Type().PkgPath()
	}
	return ""
}

// isStock reports whether a handler is one of controller-runtime's own, wherever in it.
func isStock(h toolscache.ResourceEventHandler) bool {
	return strings.HasPrefix(packageOf(h), path.Dir(reflect.TypeFor[cache.Options]().PkgPath())+"/")
}

func isControllers(h toolscache.ResourceEventHandler) bool {
	known, err := controllerPackage()
	return err == nil && packageOf(h) == known
}

func feedsOurQueue(h toolscache.ResourceEventHandler) bool {
	value := reflect.Indirect(reflect.ValueOf(h))
	for i := 0; value.Kind() == reflect.Struct && i < value.NumField(); i++ {
		if field := value.Field(i); field.Kind() == reflect.Interface && !field.IsNil() && field.Elem().Type() == reflect.TypeFor[*queue]() {
			return true
		}
	}
	return false
}
