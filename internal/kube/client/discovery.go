package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// askAgainAfter keeps many tenants that wait for one CRD from each asking for it.
const askAgainAfter = time.Second

// Resource is where the server keeps a kind.
type Resource struct {
	schema.GroupVersionResource
	Namespaced bool
}

// Namespaces is the resource of Namespace objects.
var Namespaces = Resource{GroupVersionResource: schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}}

// Path is the URL path of the resource in a namespace, or in all if it is empty.
func (r Resource) Path(namespace string) string {
	path := groupPath(r.GroupVersion())
	if namespace != "" {
		path += "/namespaces/" + namespace
	}
	return path + "/" + r.Resource
}

func groupPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "/api/" + gv.Version
	}
	return "/apis/" + gv.String()
}

type discovery struct {
	flights singleflight.Group

	mu    sync.Mutex // guards kinds and asked
	kinds map[schema.GroupVersionKind]Resource
	asked map[schema.GroupVersion]time.Time
}

// Resolve finds the resource of a kind. If the server does not serve it, the
// error satisfies meta.IsNoMatchError, and a later call asks again.
func (c *Client) Resolve(ctx context.Context, gvk schema.GroupVersionKind) (Resource, error) {
	d, gv := &c.discovery, gvk.GroupVersion()
	d.mu.Lock()
	resource, known := d.kinds[gvk]
	recent := time.Since(d.asked[gv]) < askAgainAfter
	d.mu.Unlock()
	if !known && !recent {
		if _, err, _ := d.flights.Do(gv.String(), func() (any, error) { return nil, c.discover(ctx, gv) }); err != nil {
			return Resource{}, fmt.Errorf("cannot discover %s: %w", gv, err)
		}
		d.mu.Lock()
		resource, known = d.kinds[gvk]
		d.mu.Unlock()
	}
	if !known {
		missing := &meta.NoKindMatchError{GroupKind: gvk.GroupKind(), SearchedVersions: []string{gvk.Version}}
		return Resource{}, fmt.Errorf("%w; is its CRD installed?", missing)
	}
	return resource, nil
}

func (c *Client) discover(ctx context.Context, gv schema.GroupVersion) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	list, err := ask[metav1.APIResourceList](ctx, c, groupPath(gv))
	if err != nil {
		return err
	}
	d := &c.discovery
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.kinds == nil {
		d.kinds, d.asked = map[schema.GroupVersionKind]Resource{}, map[schema.GroupVersion]time.Time{}
	}
	d.asked[gv] = time.Now()
	for _, r := range list.APIResources {
		if !strings.Contains(r.Name, "/") {
			d.kinds[gv.WithKind(r.Kind)] = Resource{gv.WithResource(r.Name), r.Namespaced}
		}
	}
	return nil
}

// NotServed reports whether err says that a kind does not exist, and so has no objects.
func NotServed(err error) bool { return meta.IsNoMatchError(err) || Code(err) == http.StatusNotFound }

// Versions asks the server afresh in which versions it has a kind. It knows none in the core group.
func (c *Client) Versions(ctx context.Context, kind schema.GroupKind) (versions []string, err error) {
	if kind.Group == "" {
		return nil, nil
	}
	group, err := ask[metav1.APIGroup](ctx, c, "/apis/"+kind.Group)
	for _, version := range group.Versions {
		list, err := ask[metav1.APIResourceList](ctx, c, "/apis/"+version.GroupVersion)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind }) {
			versions = append(versions, version.Version)
		}
	}
	return versions, err
}

// ask returns an empty answer for what the server does not have.
func ask[T any](ctx context.Context, c *Client, path string) (answer T, err error) {
	body, err := c.Do(ctx, Request{Path: path})
	if err == nil {
		err = json.Unmarshal(body, &answer)
	} else if apierrors.IsNotFound(err) {
		err = nil
	}
	return answer, err
}
