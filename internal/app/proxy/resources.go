package proxy

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/kube/client"
)

// knownFor is short, since a CRD can be made again with another scope.
const knownFor = 5 * time.Second

// resources asks the server's discovery whether a resource has namespaces.
type resources struct {
	client *client.Client

	mu    sync.Mutex
	known map[schema.GroupVersionResource]known
}

type known struct {
	metav1.APIResource
	at time.Time
}

func (r *resources) find(ctx context.Context, gvr schema.GroupVersionResource) (metav1.APIResource, error) {
	r.mu.Lock()
	last, had := r.known[gvr]
	r.mu.Unlock()
	if time.Since(last.at) < knownFor {
		return last.APIResource, nil
	}
	path := "/apis/" + gvr.GroupVersion().String()
	if gvr.Group == "" {
		path = "/api/" + gvr.Version
	}
	var list metav1.APIResourceList
	body, err := r.client.Do(ctx, client.Request{Path: path})
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		if had && last.Namespaced { // so that a watch can resume in an outage
			return last.APIResource, nil
		}
		return last.APIResource, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.known == nil {
		r.known = map[schema.GroupVersionResource]known{}
	}
	delete(r.known, gvr)
	for _, resource := range list.APIResources {
		r.known[gvr.GroupVersion().WithResource(resource.Name)] = known{resource, time.Now()}
	}
	if found, ok := r.known[gvr]; ok {
		return found.APIResource, nil
	}
	return metav1.APIResource{}, refusal(http.StatusNotFound, metav1.StatusReasonNotFound, "the server could not find the requested resource")
}
