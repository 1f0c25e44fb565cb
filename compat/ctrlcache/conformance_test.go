package ctrlcache_test

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// A scenario is options, under which the stock cache and ours must give the same transcript.
type scenario struct {
	options cache.Options
	shows   string // is in the transcript, to prove that the options had an effect
	beyond  bool   // the namespace that is not a tenant is read too
	unnamed bool   // our cache has no Selector
}

type namespaces = map[string]cache.Config

func colour(name string) labels.Selector { return labels.SelectorFromSet(labels.Set{"colour": name}) }

func stamp(text string) toolscache.TransformFunc {
	return func(in any) (any, error) {
		in.(client.Object).SetAnnotations(map[string]string{"by": text})
		return in, nil
	}
}

func stampingInformer(source toolscache.ListerWatcher, like runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	indexers["field:own"] = func(any) ([]string, error) { return []string{"__all_namespaces/informer"}, nil }
	return drainingInformer(source, like, resync, indexers)
}

type listingOnly struct{ *toolscache.ListWatch }

func (listingOnly) IsWatchListSemanticsUnSupported() bool { return true }

// newStock turns streaming lists off: with them, a stock cache without bookmarks never syncs.
func newStock(config *rest.Config, options cache.Options) (cache.Cache, error) {
	if options.NewInformer == nil {
		options.NewInformer = func(source toolscache.ListerWatcher, like runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			return toolscache.NewSharedIndexInformer(listingOnly{source.(*toolscache.ListWatch)}, like, resync, indexers)
		}
	}
	return cache.New(config, options)
}

// scenarios are about two tenants, a and b, and a namespace that is none.
func scenarios(t *testing.T, config *rest.Config, a, b, other string) map[string]scenario {
	httpClient, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	scheme, mapper := runtime.NewScheme(), meta.NewDefaultRESTMapper(nil)
	require.NoError(t, corev1.AddToScheme(scheme))
	mapper.Add(corev1.SchemeGroupVersion.WithKind("ConfigMap"), meta.RESTScopeNamespace)
	notY, hour := fields.OneTermNotEqualSelector("metadata.name", "y"), new(time.Hour)
	by := func(by cache.ByObject) cache.Options { return cache.Options{ByObject: forConfigMaps(by)} }
	return map[string]scenario{
		"none":       {shows: "List all: [a/x a/y b/x b/y]"},
		"connection": {options: cache.Options{HTTPClient: httpClient, Scheme: scheme, Mapper: mapper}, shows: "no matches for kind"},
		"missing":    {options: cache.Options{ReaderFailOnMissingInformer: true}, shows: "is not cached"},
		"defaults": {shows: "List all: [a/x(d) b/x(d)]", options: cache.Options{
			DefaultLabelSelector: labels.Everything(), DefaultFieldSelector: notY, DefaultTransform: stamp("d"),
			DefaultUnsafeDisableDeepCopy: new(true), SyncPeriod: new(time.Duration(0)),
			DefaultWatchErrorHandler: func(context.Context, *toolscache.Reflector, error) {},
		}},
		"kind": {shows: "List all: [a/x(k) b/x(k)]", options: by(cache.ByObject{
			Label: colour("red"), Field: notY, Transform: stamp("k"), UnsafeDisableDeepCopy: new(true), SyncPeriod: hour,
		})},
		"nothing":            {options: cache.Options{DefaultLabelSelector: labels.Nothing(), DefaultFieldSelector: fields.Nothing()}, shows: "List all: [a/x a/y b/x b/y]"},
		"one by field":       {options: cache.Options{DefaultFieldSelector: fields.OneTermEqualSelector("metadata.namespace", a)}, shows: "List all: [a/x a/y]"},
		"no bookmarks":       {options: cache.Options{DefaultEnableWatchBookmarks: new(false)}, shows: "List all: [a/x a/y b/x b/y]"},
		"kind, no bookmarks": {options: by(cache.ByObject{EnableWatchBookmarks: new(false), Label: colour("blue")}), shows: "List all: [a/y b/y]"},
		"own informers":      {options: cache.Options{NewInformer: stampingInformer}, shows: "List by own index: [a/x a/y b/x b/y]"},
		"narrowed":           {options: cache.Options{DefaultNamespaces: namespaces{a: {}}}, beyond: true, shows: "unknown namespace for the cache"},
		"named":              {options: cache.Options{DefaultNamespaces: namespaces{a: {}, other: {}}}, beyond: true, unnamed: true, shows: "[a/x a/y other/x other/y]"},
		"settings by namespace": {beyond: true, shows: "List all: [a/x(a) b/y(d)]", options: cache.Options{
			DefaultTransform: stamp("d"), DefaultLabelSelector: colour("blue"),
			DefaultNamespaces: namespaces{
				a: {LabelSelector: labels.Everything(), FieldSelector: notY, Transform: stamp("a"), UnsafeDisableDeepCopy: new(true), SyncPeriod: hour},
				b: {EnableWatchBookmarks: new(false)},
			},
		}},
		"all the others": {beyond: true, unnamed: true, shows: "List all: [a/x b/y other/y]", options: cache.Options{
			DefaultNamespaces: namespaces{a: {LabelSelector: colour("red")}, cache.AllNamespaces: {LabelSelector: colour("blue")}},
		}},
		"pinned":         {options: by(cache.ByObject{Namespaces: namespaces{other: {}}}), beyond: true, shows: "List all: [other/x other/y]"},
		"pinned and all": {options: by(cache.ByObject{Namespaces: namespaces{other: {Transform: stamp("o")}, cache.AllNamespaces: {}}}), beyond: true, shows: "b/y other/x(o)"},
		"beyond the defaults": {beyond: true, unnamed: true, shows: "b/y other/x", options: cache.Options{
			DefaultNamespaces: namespaces{a: {}}, ByObject: forConfigMaps(cache.ByObject{Namespaces: namespaces{}}),
		}},
		"order of defaults": {beyond: true, shows: "List all: [a/x(k) b/y(k) other/x(o) other/y(o)]", options: cache.Options{
			DefaultLabelSelector: colour("blue"), DefaultTransform: stamp("d"),
			DefaultNamespaces: namespaces{a: {LabelSelector: colour("red"), Transform: stamp("n")}},
			ByObject: forConfigMaps(cache.ByObject{Transform: stamp("k"), Namespaces: namespaces{
				a: {}, b: {}, other: {LabelSelector: labels.Everything(), Transform: stamp("o")},
			}}),
		}},
		"unknown kind": {options: cache.Options{Scheme: runtime.NewScheme(), ByObject: forConfigMaps(cache.ByObject{})}, shows: "failed to determine"},
		"cluster-scoped and pinned": {shows: "is not namespaced", options: cache.Options{
			ByObject: map[client.Object]cache.ByObject{&corev1.Node{}: {Namespaces: namespaces{a: {}}}},
		}},
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "configmaps")
	tenants, other := f.tenants.Create(t, 2), f.tenants.CreateOthers(t, 1)[0]
	aliases := map[string]string{tenants[0]: "a", tenants[1]: "b", other: "other"}
	for namespace := range aliases {
		f.configMap(namespace, "x", "colour", "red")
		f.configMap(namespace, "y", "colour", "blue")
	}
	all := scenarios(t, f.config, tenants[0], tenants[1], other)
	t.Run("covers every option", func(t *testing.T) { requireEveryOption(t, all) })
	for name, s := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			read, ours := maps.Clone(aliases), tenantry.Options{Selector: f.tenants.Selector}
			if !s.beyond {
				delete(read, other)
			}
			if s.unnamed {
				ours.Selector = ""
			}
			want := transcribe(t, f.config, newStock, s.options, read)
			got := transcribe(t, f.config, ctrlcache.New(ours), s.options, read)
			if got != want { // under load, the stock cache can call a handler synced before it has had the list
				want = transcribe(t, f.config, newStock, s.options, read)
			}
			assert.Contains(t, want, s.shows)
			assert.Equal(t, want, got)
			if name == "none" {
				requireEveryMethod(t, want)
			}
		})
	}
}

func requireEveryOption(t *testing.T, all map[string]scenario) {
	unset := map[string]bool{}
	note := func(settings any) {
		for field, value := range reflect.ValueOf(settings).Fields() {
			name := fmt.Sprintf("%T.%s", settings, field.Name)
			still, known := unset[name]
			unset[name] = (still || !known) && value.IsZero()
		}
	}
	for _, s := range all {
		note(s.options)
		for _, config := range s.options.DefaultNamespaces {
			note(config)
		}
		for _, by := range s.options.ByObject {
			note(by)
		}
	}
	maps.DeleteFunc(unset, func(_ string, still bool) bool { return !still })
	assert.Empty(t, unset, "honour these, and add a scenario that sets them")
	assert.Equal(t, 1, reflect.TypeFor[cache.InformerGetOptions]().NumField(), "only BlockUntilSynced is honoured")
}

func requireEveryMethod(t *testing.T, transcript string) {
	for _, api := range []reflect.Type{reflect.TypeFor[cache.Cache](), reflect.TypeFor[cache.Informer]()} {
		for method := range api.Methods() {
			assert.Regexp(t, "(?m)^"+method.Name+`\b`, transcript)
		}
	}
}

// A transcript is what one cache answers, in words that do not depend on order or on other tests' objects.
type transcript struct {
	*testing.T
	ctx     context.Context
	cache   cache.Cache
	aliases map[string]string // of the namespaces that are read
	lines   []string
}

func transcribe(t *testing.T, config *rest.Config, newCache cache.NewCacheFunc, options cache.Options, aliases map[string]string) string {
	c, err := newCache(config, options)
	if err != nil {
		return fmt.Sprintf("%T %[1]v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), clustertest.Timeout)
	defer cancel()
	s := &transcript{T: t, ctx: ctx, cache: c, aliases: aliases}
	s.list("before Start")
	s.note("IndexField", c.IndexField(ctx, &corev1.ConfigMap{}, "colour", byData("colour")))
	s.note("IndexField again", c.IndexField(ctx, &corev1.ConfigMap{}, "colour", byData("colour")))
	informer, err := c.GetInformer(ctx, &corev1.ConfigMap{}, cache.BlockUntilSynced(false))
	require.NoError(t, err)
	s.note("GetInformer before Start", informer.HasSynced())

	running, stop := context.WithCancel(ctx)
	defer stop()
	done := make(chan error, 1)
	go func() { done <- c.Start(running) }()
	s.note("WaitForCacheSync", c.WaitForCacheSync(ctx))
	assert.ErrorContains(t, c.Start(running), "informer already started")
	s.informer(informer)
	s.reads()

	s.note("RemoveInformer", c.RemoveInformer(ctx, &corev1.ConfigMap{}))
	clustertest.Eventually(t, "the informer has stopped", informer.IsStopped)
	s.list("after RemoveInformer")
	informer, err = c.GetInformerForKind(ctx, corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	require.NoError(t, err)
	s.note("GetInformerForKind", informer.HasSynced())
	s.list("by a removed index", client.MatchingFields{"colour": "red"})
	s.note("IndexField late", c.IndexField(ctx, &corev1.ConfigMap{}, "colour", byData("colour")))
	if options.Mapper != nil {
		s.note("List of an unmapped kind", c.List(ctx, &corev1.SecretList{}))
	}

	stop()
	s.note("Start", clustertest.Receive(t, "the end of Start", done))
	s.reads()
	return strings.Join(s.lines, "\n")
}

func (s *transcript) note(what string, result any) {
	if err, ok := result.(error); ok {
		// Our error for a namespace that is not cached has a type, to match ErrNotTenant. The stock one has none.
		kind := strings.Replace(fmt.Sprintf("%T", err), "ctrlcache.unknownNamespaceError", "errors.errorString", 1)
		result = kind + " " + err.Error()
	}
	s.lines = append(s.lines, fmt.Sprintf("%s: %v", what, result))
}

func (s *transcript) describe(objects ...corev1.ConfigMap) []string {
	names := []string{}
	for _, object := range objects {
		if alias := s.aliases[object.Namespace]; alias != "" && len(object.Name) == 1 {
			names = append(names, strings.TrimSuffix(fmt.Sprintf("%s/%s(%s)", alias, object.Name, object.Annotations["by"]), "()"))
		}
	}
	slices.Sort(names)
	return names
}

func (s *transcript) list(what string, options ...client.ListOption) {
	var list corev1.ConfigMapList
	if err := s.cache.List(s.ctx, &list, options...); err != nil {
		s.note("List "+what, err)
		return
	}
	s.note("List "+what, s.describe(list.Items...))
	s.note("List's token", list.Continue)
}

func (s *transcript) get(key client.ObjectKey) {
	var first, second corev1.ConfigMap
	if err := s.cache.Get(s.ctx, key, &first); err != nil {
		s.note("Get", err)
		return
	}
	require.NoError(s, s.cache.Get(s.ctx, key, &second))
	shared := reflect.ValueOf(first.Data).Pointer() == reflect.ValueOf(second.Data).Pointer()
	s.note("Get", fmt.Sprint(s.describe(first), first.ResourceVersion, first.TypeMeta, len(first.ManagedFields), " shared=", shared))
}

func (s *transcript) reads() {
	s.list("all")
	s.list("by label", client.MatchingLabels{"colour": "blue"})
	s.list("by index", client.MatchingFields{"colour": "red"})
	s.list("by own index", client.MatchingFields{"own": "informer"})
	s.list("by added index", client.MatchingFields{"added": "later"})
	s.list("by an inexact field", client.MatchingFieldsSelector{Selector: fields.OneTermNotEqualSelector("colour", "red")})
	s.list("continued", client.Continue("more"))
	s.get(client.ObjectKey{Name: "x"})
	for _, namespace := range slices.Sorted(maps.Keys(s.aliases)) {
		s.list("in one", client.InNamespace(namespace))
		s.list("in one by index", client.InNamespace(namespace), client.MatchingFields{"colour": "blue"})
		for _, name := range []string{"x", "y", "absent"} {
			s.get(client.ObjectKey{Namespace: namespace, Name: name})
		}
	}
}

func (s *transcript) informer(informer cache.Informer) {
	clustertest.Receive(s, "the informer's sync", informer.HasSyncedChecker().Done())
	s.note("HasSyncedChecker", "done")
	s.note("HasSynced", informer.HasSynced())
	s.note("IsStopped", informer.IsStopped())
	s.note("AddIndexers", informer.AddIndexers(toolscache.Indexers{
		"field:added": func(any) ([]string, error) { return []string{"__all_namespaces/later"}, nil },
		"plain":       toolscache.MetaNamespaceIndexFunc,
	}))
	type handler = toolscache.ResourceEventHandler
	type registration = toolscache.ResourceEventHandlerRegistration
	s.adds(informer, "AddEventHandler", informer.AddEventHandler)
	s.adds(informer, "AddEventHandlerWithResyncPeriod", func(h handler) (registration, error) {
		return informer.AddEventHandlerWithResyncPeriod(h, 0)
	})
	s.adds(informer, "AddEventHandlerWithOptions", func(h handler) (registration, error) {
		return informer.AddEventHandlerWithOptions(h, toolscache.HandlerOptions{})
	})
}

// adds notes the first list that a handler has been given by the time that it has synced.
func (s *transcript) adds(informer cache.Informer, what string, add func(toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error)) {
	var mu sync.Mutex
	var added []corev1.ConfigMap
	registration, err := add(toolscache.ResourceEventHandlerDetailedFuncs{AddFunc: func(object any, initial bool) {
		mu.Lock()
		defer mu.Unlock()
		if initial {
			added = append(added, *object.(*corev1.ConfigMap))
		}
	}})
	require.NoError(s, err)
	clustertest.Receive(s, "the handler's sync", registration.HasSyncedChecker().Done())
	s.note("RemoveEventHandler", informer.RemoveEventHandler(registration))
	mu.Lock()
	defer mu.Unlock()
	s.note(what, s.describe(added...))
}

// Changes reach handlers as from the stock cache, by every way in which a kind can be served,
// and tenants join and leave in each.
func TestEventsConformAndFollowTheTenants(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]cache.Options{
		"view":           {},
		"stock informer": {DefaultEnableWatchBookmarks: new(false)},
		"pieces":         {DefaultNamespaces: namespaces{"unused": {LabelSelector: colour("red")}, cache.AllNamespaces: {}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, "configmaps")
			first, late := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0]
			stock, err := newStock(f.config, options)
			require.NoError(t, err)
			ours := f.start(f.cache(options))
			want, got := f.events(f.start(stock), first), f.events(ours, first, late)
			next := func() string { return clustertest.Receive(t, "an event", got) }
			same := func() { assert.Equal(t, clustertest.Receive(t, "a stock event", want), next()) }
			api := f.env.Admin.CoreV1().ConfigMaps(first)

			f.configMap(late, "hidden")
			f.configMap(first, "x")
			same()
			_, err = api.Update(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "x"}, Data: map[string]string{"a": "b"}}, metav1.UpdateOptions{})
			require.NoError(t, err)
			same()
			require.NoError(t, api.Delete(t.Context(), "x", metav1.DeleteOptions{}))
			same()
			f.awaitGet(ours, late, "hidden", tenantry.ErrNotTenant)
			assert.NotContains(t, f.names(ours), "hidden")

			f.tenants.Label(t, late)
			assert.Contains(t, next(), "add hidden")
			f.awaitGet(ours, late, "hidden", nil)
			f.tenants.Unlabel(t, late)
			f.awaitGet(ours, late, "hidden", tenantry.ErrNotTenant)
			f.configMap(late, "unseen")
			f.configMap(first, "y")
			same()
		})
	}
}

func (f *fixture) events(c cache.Cache, namespaces ...string) <-chan string {
	events := make(chan string, 16)
	send := func(what string, item any) {
		if object, ok := item.(*corev1.ConfigMap); ok && slices.Contains(namespaces, object.Namespace) {
			events <- fmt.Sprint(what, " ", object.Name, " ", object.ResourceVersion)
		}
	}
	informer, err := c.GetInformer(f.patient(), &corev1.ConfigMap{})
	require.NoError(f, err)
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { send("add", object) },
		UpdateFunc: func(_, object any) { send("update", object) },
		DeleteFunc: func(object any) { send("delete", object) },
	})
	require.NoError(f, err)
	clustertest.Receive(f, "the handler's sync", registration.HasSyncedChecker().Done())
	return events
}
