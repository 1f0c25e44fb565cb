package ctrlcache

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/informers"
	"github.com/tenantry/tenantry/internal/namespaces/discovery"
)

const (
	// defaultSyncPeriod is controller-runtime's.
	defaultSyncPeriod = 10 * time.Hour
	namespaceField    = "metadata.namespace"
)

// narrowed returns the options with the tenants that DefaultNamespaces leaves, or names.
func narrowed(options tenantry.Options, namespaces map[string]cache.Config) tenantry.Options {
	names := slices.Sorted(maps.Keys(namespaces))
	_, all := namespaces[cache.AllNamespaces]
	switch {
	case len(names) == 0:
	case !choosesTenants(options) && all:
		options.Selector, options.Namespaces = corev1.LabelMetadataName, discovery.System // every namespace has that label
	case !choosesTenants(options):
		options.Namespaces = names
	case !all:
		options.Namespaces = slices.DeleteFunc(slices.Clone(options.Namespaces), func(name string) bool { return !slices.Contains(names, name) })
		if strings.TrimSpace(options.Selector) != "" {
			options.Selector += fmt.Sprintf(",%s in (%s)", corev1.LabelMetadataName, strings.Join(names, ","))
		}
	}
	return options
}

func choosesTenants(options tenantry.Options) bool {
	return strings.TrimSpace(options.Selector) != "" || len(options.Namespaces) > 0
}

// layout decides where each kind is served, and with which settings. It never changes.
type layout struct {
	defaults   cache.Config // with no field unset but Transform
	namespaces map[string]cache.Config
	byKind     map[schema.GroupVersionKind]cache.ByObject
	pins       map[string]bool // the namespaces that some kind is pinned to by name
	// allIsTenants says that a kind's own "all namespaces" means the tenants. If only
	// DefaultNamespaces names those, it is a way to reach beyond them.
	allIsTenants bool
	ownInformers bool
}

// An area is a set of namespaces in which one kind has the same settings.
type area struct {
	cache.Config
	namespaces []string // nil for all that no other area has
	follows    bool     // only the tenants among them are served
	stock      bool     // our watches cannot serve it; it has at most one namespace
}

func newLayout(o cache.Options, allIsTenants bool) (*layout, error) {
	l := &layout{
		namespaces: maps.Clone(o.DefaultNamespaces), byKind: map[schema.GroupVersionKind]cache.ByObject{}, pins: map[string]bool{},
		allIsTenants: allIsTenants, ownInformers: o.NewInformer != nil,
		defaults: firstOf(cache.Config{
			LabelSelector: o.DefaultLabelSelector, FieldSelector: o.DefaultFieldSelector, Transform: o.DefaultTransform,
			UnsafeDisableDeepCopy: o.DefaultUnsafeDisableDeepCopy, EnableWatchBookmarks: o.DefaultEnableWatchBookmarks, SyncPeriod: o.SyncPeriod,
		}, cache.Config{
			LabelSelector: labels.Everything(), FieldSelector: fields.Everything(),
			UnsafeDisableDeepCopy: new(false), EnableWatchBookmarks: new(true), SyncPeriod: new(defaultSyncPeriod),
		}),
	}
	for object, by := range o.ByObject {
		gvk, err := apiutil.GVKForObject(object, o.Scheme)
		if err != nil {
			return nil, fmt.Errorf("failed to get GVK for type %T: %w", object, err)
		}
		by.Namespaces = maps.Clone(by.Namespaces)
		l.byKind[gvk] = by
		for namespace := range by.Namespaces {
			l.pins[namespace] = namespace != cache.AllNamespaces
		}
	}
	return l, nil
}

// areas divides a kind's namespaces by their settings.
func (l *layout) areas(gvk schema.GroupVersionKind, namespaced bool) (areas []area) {
	by := l.byKind[gvk]
	ofKind := cache.Config{
		LabelSelector: by.Label, FieldSelector: by.Field, Transform: by.Transform,
		UnsafeDisableDeepCopy: by.UnsafeDisableDeepCopy, EnableWatchBookmarks: by.EnableWatchBookmarks, SyncPeriod: by.SyncPeriod,
	}
	entries, pinned := l.namespaces, by.Namespaces != nil
	if pinned {
		entries = by.Namespaces
	}
	restFollows := !pinned || l.allIsTenants
	if !namespaced || len(entries) == 0 {
		return []area{l.area(firstOf(ofKind, l.defaults), nil, namespaced && restFollows, !namespaced || restFollows)}
	}
	names := slices.Sorted(maps.Keys(entries))
	var plain []string // these have no settings of their own, and share one view
	for _, name := range names {
		config := firstOf(entries[name], ofKind, l.namespaces[name], l.defaults)
		a := l.area(config, []string{name}, !pinned, !pinned)
		switch {
		case name == cache.AllNamespaces:
			for _, other := range names[1:] {
				config.FieldSelector = both(config.FieldSelector, fields.OneTermNotEqualSelector(namespaceField, other))
			}
			areas = append(areas, l.area(config, nil, restFollows, restFollows))
		case !a.stock && reflect.ValueOf(entries[name]).IsZero():
			plain = append(plain, name)
		default:
			areas = append(areas, a)
		}
	}
	if len(plain) > 0 {
		areas = append(areas, l.area(firstOf(ofKind, l.defaults), plain, true, true))
	}
	return areas
}

// area makes one. viewable says that a view would hold all that it is to serve.
func (l *layout) area(config cache.Config, namespaces []string, follows, viewable bool) area {
	return area{config, namespaces, follows, !viewable || l.ownInformers || !*config.EnableWatchBookmarks}
}

// firstOf takes each setting from the first config that has it.
func firstOf(configs ...cache.Config) (result cache.Config) {
	for _, c := range configs {
		if result.LabelSelector == nil {
			result.LabelSelector = c.LabelSelector
		}
		if result.FieldSelector == nil {
			result.FieldSelector = c.FieldSelector
		}
		if result.Transform == nil {
			result.Transform = c.Transform
		}
		result.UnsafeDisableDeepCopy = cmp.Or(result.UnsafeDisableDeepCopy, c.UnsafeDisableDeepCopy)
		result.EnableWatchBookmarks = cmp.Or(result.EnableWatchBookmarks, c.EnableWatchBookmarks)
		result.SyncPeriod = cmp.Or(result.SyncPeriod, c.SyncPeriod)
	}
	return result
}

// both adds a term to a selector. Only its text reaches the server, so Nothing() counts as empty.
func both(selector, term fields.Selector) fields.Selector {
	if selector.String() == "" {
		return term
	}
	return fields.AndSelectors(term, selector)
}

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
