package proxy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const (
	protobuf = "application/vnd.kubernetes.protobuf"
	partial  = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	table    = "application/json;as=Table;g=meta.k8s.io;v=v1"
)

var configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}

// A world has namespaces that come and go as tenants. The first always is one, and the last never.
type world struct {
	*fixture
	random     *rand.Rand
	server     *http.Client
	kinds      map[schema.GroupVersionResource]string
	namespaces []string
	member     map[string]bool
}

func TestTheProxyAnswersAsTheServerDoesForTheTenants(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			comparisons := w.watchBoth()
			mirror := w.followWithCuts()
			for range 60 {
				for range 1 + w.random.IntN(4) {
					w.change()
				}
				w.compareList()
			}
			for _, compare := range append(comparisons, mirror) {
				compare()
			}
		})
	}
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{fixture: newFixture(t).unobserved(), random: rand.New(rand.NewPCG(seed, seed)), member: map[string]bool{}}
	widgets := w.env.InstallCRD(t, fmt.Sprintf("seed%d.example.com", seed), "Widget")
	w.kinds, w.namespaces = map[schema.GroupVersionResource]string{configMaps: "ConfigMap", widgets: "Widget"}, w.tenants.CreateOthers(t, 5)
	for _, name := range w.namespaces {
		w.user.Grant(t, name, useConfigMaps, clustertest.Rule(widgets.Group, widgets.Resource, "list", "watch"))
	}
	var err error
	w.server, err = rest.HTTPClientFor(w.env.Cluster.AdminConfig())
	require.NoError(t, err)
	w.start()
	w.flip(w.namespaces[0])
	return w
}

func pick[T any](w *world, from ...T) T { return from[w.random.IntN(len(from))] }

func (w *world) resources() []schema.GroupVersionResource {
	return slices.SortedFunc(maps.Keys(w.kinds), func(a, b schema.GroupVersionResource) int { return strings.Compare(a.Resource, b.Resource) })
}

func (w *world) flip(name string) {
	want := http.StatusForbidden
	if w.member[name] = !w.member[name]; w.member[name] {
		w.tenants.Label(w, name)
		want = http.StatusOK
	} else {
		w.tenants.Unlabel(w, name)
	}
	clustertest.EventuallyEqual(w, want, func() int { code, _ := w.ask(http.MethodGet, "/api/v1/namespaces/"+name); return code })
}

func (w *world) change() {
	resource, name := pick(w, w.resources()...), pick(w, "a", "b", "c")
	objects := w.env.Dynamic.Resource(resource).Namespace(pick(w, w.namespaces...))
	switch n := w.random.IntN(10); {
	case n == 0:
		w.flip(pick(w, w.namespaces[1:4]...))
	case n < 3:
		if err := objects.Delete(w.Context(), name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			require.NoError(w, err)
		}
	default:
		object := fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"name":%q,"labels":{"colour":%q}},"data":{"n":"<%d>"}}`,
			resource.GroupVersion().String(), w.kinds[resource], name, pick(w, "red", "blue"), w.random.Int())
		_, err := objects.Patch(w.Context(), name, types.ApplyPatchType, object, metav1.PatchOptions{FieldManager: "test"})
		require.NoError(w, err)
	}
}

func (w *world) compareList() {
	path, query := "/api/v1/namespaces", url.Values{}
	if resource := pick(w, append(w.resources(), w.resources()[0], schema.GroupVersionResource{})...); resource == configMaps {
		path = "/api/v1/configmaps"
	} else if !resource.Empty() {
		path = "/apis/" + resource.GroupVersion().String() + "/widgets"
	}
	query.Set("labelSelector", pick(w, "", "", "colour=red", "colour notin (red)", "no good"))
	query.Set("fieldSelector", pick(w, "", "", "", "metadata.name!=a", "metadata.namespace="+w.namespaces[1], "no.such=field"))
	accept := pick(w, "application/json", protobuf+",application/json", protobuf+partial, "application/json"+partial, table)
	wantCode, want := w.readPages(w.server, w.env.Cluster.AdminConfig().Host+path, query, accept)
	want = slices.DeleteFunc(want, func(item listed) bool { return !w.member[item.tenant] })
	query.Set("limit", pick(w, "0", "1", "4"))
	code, got := w.readPages(w.http, w.config.Host+path, query, accept)
	require.Equal(w, wantCode, code, "%s?%s", path, query.Encode())
	require.Equal(w, fmt.Sprint(want), fmt.Sprint(got), "%s?%s as %s", path, query.Encode(), accept)
}

type listed struct{ tenant, form, content string }

func (w *world) readPages(client *http.Client, address string, query url.Values, accept string) (code int, items []listed) {
	for query = maps.Clone(query); ; {
		response, body := send(w.T, client, http.MethodGet, address+"?"+query.Encode(), nil, "Accept", accept) //nolint:bodyclose // send has
		if response.StatusCode != http.StatusOK {
			return response.StatusCode, nil
		}
		form, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
		if form == protobuf {
			decoder := scheme.Codecs.UniversalDeserializer()
			if strings.Contains(accept, partial) {
				decoder = metascheme.Codecs.UniversalDeserializer()
			}
			object, err := runtime.Decode(decoder, body)
			require.NoError(w, err)
			body, err = json.Marshal(object)
			require.NoError(w, err)
		}
		var page struct {
			metav1.TypeMeta
			Metadata          metav1.ListMeta
			Items             []json.RawMessage
			ColumnDefinitions []metav1.TableColumnDefinition
			Rows              []metav1.TableRow
		}
		require.NoError(w, json.Unmarshal(body, &page))
		for _, row := range page.Rows { // its last cell is an age
			page.Items, form = append(page.Items, row.Object.Raw), fmt.Sprint(page.ColumnDefinitions)
			assert.Len(w, row.Cells, len(page.ColumnDefinitions))
		}
		for _, raw := range page.Items {
			var item metav1.PartialObjectMetadata
			require.NoError(w, json.Unmarshal(raw, &item))
			if item.Namespace == "" {
				item.Namespace = item.Name
			}
			items = append(items, listed{item.Namespace, form + page.APIVersion + page.Kind, string(raw)})
		}
		if query.Set("continue", page.Metadata.Continue); page.Metadata.Continue == "" {
			return http.StatusOK, items
		}
	}
}

type watchFunc func(context.Context, metav1.ListOptions) (watch.Interface, error)

func (w *world) watchers(config *rest.Config) (all []watchFunc) {
	typed := rest.CopyConfig(config)
	typed.ContentType = protobuf
	all = append(all, kubernetes.NewForConfigOrDie(typed).CoreV1().ConfigMaps("").Watch)
	for _, resource := range w.resources() {
		all = append(all, dynamic.NewForConfigOrDie(config).Resource(resource).Watch, metadata.NewForConfigOrDie(config).Resource(resource).Watch)
	}
	return all
}

// watchBoth returns comparisons of all events in the namespace that stays a tenant, and checks that none comes from the one that never is.
func (w *world) watchBoth() (comparisons []func()) {
	record := func(open watchFunc, options metav1.ListOptions, proxied bool) func() []string {
		watcher, err := open(w.Context(), options)
		require.NoError(w, err)
		var mu sync.Mutex
		var events []string
		var reading sync.WaitGroup
		w.Cleanup(func() { watcher.Stop(); reading.Wait() })
		reading.Go(func() {
			for event := range watcher.ResultChan() {
				object, err := meta.Accessor(event.Object)
				if err != nil {
					return
				}
				assert.False(w, proxied && object.GetNamespace() == w.namespaces[4])
				if text, _ := json.Marshal(event.Object); object.GetNamespace() == w.namespaces[0] {
					mu.Lock()
					events = append(events, string(event.Type)+string(text))
					mu.Unlock()
				}
			}
		})
		return func() []string {
			mu.Lock()
			defer mu.Unlock()
			return slices.Clone(events)
		}
	}
	direct := w.watchers(w.env.Cluster.AdminConfig())
	for i, open := range w.watchers(w.config) {
		options := metav1.ListOptions{ResourceVersion: "0", LabelSelector: pick(w, "colour", "colour=red")}
		want, got := record(direct[i], options, false), record(open, options, true)
		comparisons = append(comparisons, func() {
			clustertest.EventuallyNoError(w, func() error {
				if !slices.Equal(want(), got()) {
					return fmt.Errorf("watch %d: the server sent\n%v\nand the proxy\n%v", i, want(), got())
				}
				return nil
			})
		})
	}
	return comparisons
}

// followWithCuts drops its watch after every other event, and resumes. Each event must fit what it holds, and in the end it must hold all.
func (w *world) followWithCuts() (compare func()) {
	objects := dynamic.NewForConfigOrDie(w.config).Resource(configMaps)
	ctx, stop := context.WithCancel(w.Context())
	var mu sync.Mutex
	var held map[string]string
	versions := func(list *unstructured.UnstructuredList) map[string]string {
		all := map[string]string{}
		for _, item := range list.Items {
			all[item.GetNamespace()+"/"+item.GetName()] = item.GetResourceVersion()
		}
		return all
	}
	apply := func(event watch.Event) (version string) {
		object, ok := event.Object.(*unstructured.Unstructured)
		if !ok {
			return ""
		}
		mu.Lock()
		defer mu.Unlock()
		key := object.GetNamespace() + "/" + object.GetName()
		assert.Equal(w, event.Type == watch.Added, held[key] == "", "%s %s", event.Type, key)
		assert.False(w, event.Type == watch.Modified && held[key] == object.GetResourceVersion(), "a repeat")
		if held[key] = object.GetResourceVersion(); event.Type == watch.Deleted {
			delete(held, key)
		}
		return object.GetResourceVersion()
	}
	var following sync.WaitGroup
	w.Cleanup(func() { stop(); following.Wait() })
	resumes := 0
	following.Go(func() {
		for version := ""; ctx.Err() == nil; {
			if version == "" {
				if list, err := objects.List(ctx, metav1.ListOptions{ResourceVersion: "0"}); err == nil {
					mu.Lock()
					held, version = versions(list), list.GetResourceVersion()
					mu.Unlock()
				}
			} else if watcher, err := objects.Watch(ctx, metav1.ListOptions{ResourceVersion: version}); err == nil {
				for i := 0; i < 2 && version != ""; i++ {
					version = apply(<-watcher.ResultChan())
				}
				if watcher.Stop(); version != "" {
					resumes++
				}
			}
		}
	})
	return func() {
		list, err := objects.List(w.Context(), metav1.ListOptions{})
		require.NoError(w, err)
		clustertest.EventuallyEqual(w, versions(list), func() map[string]string {
			mu.Lock()
			defer mu.Unlock()
			return maps.Clone(held)
		})
		stop()
		following.Wait()
		assert.Greater(w, resumes, 3)
	}
}
