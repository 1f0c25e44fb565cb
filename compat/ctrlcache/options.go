package ctrlcache

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenantry/tenantry/informers"
)

// defaultSyncPeriod is controller-runtime's.
const defaultSyncPeriod = 10 * time.Hour

// configs are the settings of each kind, with every default filled in.
type configs struct {
	defaults cache.Config
	byKind   map[schema.GroupVersionKind]cache.Config
}

func (c configs) of(gvk schema.GroupVersionKind) cache.Config {
	if config, ok := c.byKind[gvk]; ok {
		return config
	}
	return c.defaults
}

// configsOf reports every field that cannot be honoured at once.
func configsOf(o cache.Options) (configs, error) {
	const (
		ownNamespaces = "tenants decide which namespaces are cached; use tenantry.Options.Selector or Namespaces"
		needBookmarks = "watches need bookmarks to resume without a new load; leave it unset"
		matchesAll    = "a selector that matches nothing cannot be sent to the server; use client.CacheOptions.DisableFor"
	)
	var problems []error
	refuse := func(bad bool, field, why string) {
		if bad {
			problems = append(problems, fmt.Errorf("ctrlcache: cannot honour cache.Options.%s: %s", field, why))
		}
	}
	refuse(len(o.DefaultNamespaces) > 0, "DefaultNamespaces", ownNamespaces)
	refuse(o.NewInformer != nil, "NewInformer", "informers are views of Tenantry's shared watches; leave it unset")
	refuse(!ptr.Deref(o.DefaultEnableWatchBookmarks, true), "DefaultEnableWatchBookmarks", needBookmarks)
	refuse(unsendable(o.DefaultLabelSelector), "DefaultLabelSelector", matchesAll)
	refuse(unsendable(o.DefaultFieldSelector), "DefaultFieldSelector", matchesAll)

	defaults := cache.Config{
		LabelSelector:         orElse(o.DefaultLabelSelector, labels.Everything()),
		FieldSelector:         orElse(o.DefaultFieldSelector, fields.Everything()),
		Transform:             o.DefaultTransform,
		UnsafeDisableDeepCopy: cmp.Or(o.DefaultUnsafeDisableDeepCopy, new(false)),
		SyncPeriod:            cmp.Or(o.SyncPeriod, new(defaultSyncPeriod)),
	}
	byKind := map[schema.GroupVersionKind]cache.Config{}
	for object, by := range o.ByObject {
		gvk, err := apiutil.GVKForObject(object, o.Scheme)
		if err != nil {
			problems = append(problems, fmt.Errorf("ctrlcache: cache.Options.ByObject: cannot tell the kind of %T: %w", object, err))
			continue
		}
		entry := "ByObject[" + gvk.Kind + "]"
		_, twice := byKind[gvk]
		refuse(twice, entry, "the kind has two entries, and each covers all its Go types; merge them")
		refuse(len(by.Namespaces) > 0, entry+".Namespaces", ownNamespaces)
		refuse(!ptr.Deref(by.EnableWatchBookmarks, true), entry+".EnableWatchBookmarks", needBookmarks)
		refuse(unsendable(by.Label), entry+".Label", matchesAll)
		refuse(unsendable(by.Field), entry+".Field", matchesAll)
		config := cache.Config{
			LabelSelector:         orElse(by.Label, defaults.LabelSelector),
			FieldSelector:         orElse(by.Field, defaults.FieldSelector),
			Transform:             defaults.Transform,
			UnsafeDisableDeepCopy: cmp.Or(by.UnsafeDisableDeepCopy, defaults.UnsafeDisableDeepCopy),
			SyncPeriod:            cmp.Or(by.SyncPeriod, defaults.SyncPeriod),
		}
		if by.Transform != nil {
			config.Transform = by.Transform
		}
		byKind[gvk] = config
	}
	return configs{defaults, byKind}, errors.Join(problems...)
}

type selector interface {
	fmt.Stringer
	Empty() bool
}

// orElse is cmp.Or for selectors, whose dynamic types may not be comparable.
func orElse[S selector](s, fallback S) S {
	if selector(s) == nil {
		return fallback
	}
	return s
}

// unsendable finds Nothing(), whose text the server would read as "everything".
func unsendable(s selector) bool { return s != nil && !s.Empty() && s.String() == "" }

// inPlace adapts a transform that may return another object than it was given.
func inPlace(transform toolscache.TransformFunc) func(informers.Object) error {
	if transform == nil {
		return nil
	}
	return func(object informers.Object) error {
		result, err := transform(object)
		if err != nil {
			return fmt.Errorf("its transform failed: %w", err)
		}
		if reflect.TypeOf(result) != reflect.TypeOf(object) || reflect.ValueOf(result).IsNil() {
			return fmt.Errorf("its transform returned a %T; return a %T that is not nil", result, object)
		}
		reflect.ValueOf(object).Elem().Set(reflect.ValueOf(result).Elem())
		return nil
	}
}
