package apply

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/internal/kube/client"
	"github.com/tenantry/tenantry/internal/kube/feed"
	"github.com/tenantry/tenantry/internal/kube/wire"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

func (*process) Resolve(_ context.Context, gvk schema.GroupVersionKind) (client.Resource, error) {
	if slots[gvk.Kind].apiVersion == "" {
		return client.Resource{}, &meta.NoKindMatchError{GroupKind: gvk.GroupKind()}
	}
	return client.Resource{GroupVersionResource: gvk.GroupVersion().WithResource(strings.ToLower(gvk.Kind) + "s"), Namespaced: !manifest.ClusterScoped(gvk.GroupKind())}, nil
}

func (*process) Versions(context.Context, schema.GroupKind) ([]string, error) { return nil, nil }

func (p *process) List(_ context.Context, query feed.Query, _ *feed.Retry, begin func() feed.Load) error {
	var items []map[string]any
	p.mu.Lock()
	kind, selector, version := kindOf(query.Resource.Resource).GroupKind(), must(labels.Parse(query.Labels)), p.unique()
	for at, obj := range p.objects {
		if at.Kind == kind && query.Namespace == "" && selector.Matches(labels.Set(obj.GetLabels())) && (query.Fields == "" || query.Fields == "metadata.name="+at.Name) {
			items = append(items, obj.Object)
		}
	}
	if query.Namespace != "" && p.source != nil {
		items = append(items, map[string]any{"metadata": map[string]any{"name": "a"}, "data": p.source["data"]})
	}
	p.mu.Unlock()
	load := begin()
	for _, item := range items {
		load.Add(new(must(wire.Peek(wire.JSON, must(json.Marshal(item))))))
	}
	load.Commit(version)
	return nil
}

// RoundTrip answers the process's requests as the API server would.
func (p *process) RoundTrip(r *http.Request) (*http.Response, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var body []byte
	if r.Body != nil {
		body = must(io.ReadAll(r.Body))
	}
	answer, err := p.serve(r, body)
	response := httptest.NewRecorder()
	response.Header().Set("Content-Type", runtime.ContentTypeJSON)
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		refusal.ErrStatus.Kind, refusal.ErrStatus.APIVersion, answer = "Status", "v1", &refusal.ErrStatus
		response.WriteHeader(int(refusal.ErrStatus.Code))
	} else if err != nil {
		return nil, err
	}
	must(0, json.NewEncoder(response).Encode(answer))
	return response.Result(), nil
}

func (p *process) serve(r *http.Request, body []byte) (answer any, err error) {
	_, path, _ := strings.Cut(r.URL.Path, "/v1/")
	parts := append(strings.Split(path, "/"), "")
	switch {
	case p.away:
		return nil, errors.New("the server is away")
	case len(parts) > 3 && parts[1] == home:
		return p.serveRecord(r.Method, body)
	case len(parts) > 3:
		return p.serveObject(r, address{parts[1], plan.Key{Kind: kindOf(parts[2]).GroupKind(), Name: parts[3]}}, body)
	}
	at := address{parts[1], plan.Key{Kind: kindOf(parts[0]).GroupKind(), Name: parts[1]}}
	if _, tenant, _ := strings.Cut(at.Name, "-"); at.Kind != manifest.Namespace {
		at.tenant = tenant
	}
	return p.serveObject(r, at, body)
}

func (w *world) serveRecord(method string, body []byte) (*corev1.ConfigMap, error) {
	next := &corev1.ConfigMap{}
	switch {
	case method == http.MethodGet && w.record == nil:
		return nil, apierrors.NewNotFound(corev1.Resource("configmaps"), "record")
	case method == http.MethodGet:
		return w.record, nil
	case must(0, json.Unmarshal(body, next)) == 0 && w.record != nil && next.ResourceVersion != w.record.ResourceVersion:
		return nil, conflict(address{})
	}
	next.UID, next.ResourceVersion, w.record = "record", w.unique(), next
	return next, nil
}

func (p *process) serveObject(r *http.Request, at address, body []byte) (answer any, err error) {
	stores := r.Method != http.MethodGet && !r.URL.Query().Has("dryRun")
	if stores && p.beforeWrite != nil {
		if err := p.beforeWrite(at); err != nil {
			return nil, err
		}
	}
	old, manager := p.objects[at], r.URL.Query().Get("fieldManager")
	var sent, next *unstructured.Unstructured
	switch {
	case r.Method == http.MethodPost: // only ever a dry run here
		return struct{}{}, validate(address{at.tenant, plan.Key{Kind: at.Kind, Name: parse(string(body)).GetName()}}, nil, withDefaults(parse(string(body))))
	case r.Header.Get("Content-Type") == string(types.ApplyYAMLPatchType):
		sent = &unstructured.Unstructured{}
		must(0, sent.UnmarshalJSON(body))
		next, err = p.apply(at, manager, sent)
	case r.Method == http.MethodPatch:
		next, err = p.patch(at, manager, body)
	case old == nil:
		return nil, apierrors.NewNotFound(resourceOf(at), at.Name)
	case r.Method == http.MethodGet:
		return old.Object, nil
	default:
		return p.serveDelete(at, old, body)
	}
	if err == nil {
		err = validate(at, old, next)
	}
	if by := p.denied[at.Kind.Kind]; err == nil && old != nil && (by == byPolicy || by == byWebhook) {
		err = forgedRefusal(at, by)
	}
	if err != nil {
		return nil, err
	}
	if stores {
		p.store(at, next, false)
		p.checkWrite(at, old, sent, manager)
	}
	return next.Object, nil
}

func (p *process) serveDelete(at address, old *object, body []byte) (any, error) {
	var options metav1.DeleteOptions
	must(0, json.Unmarshal(body, &options))
	if *options.Preconditions.UID != old.GetUID() || *options.Preconditions.ResourceVersion != old.GetResourceVersion() {
		return nil, conflict(at)
	}
	if p.denied[at.Kind.Kind] == undeletable {
		return nil, apierrors.NewForbidden(resourceOf(at), at.Name, errors.New("it is protected"))
	}
	p.checkDelete(at, old)
	if p.delete(at); p.objects[at] != nil {
		return p.objects[at].Object, nil
	}
	return old.Object, nil
}
