// Package bench holds Tenantry's load profiles, and the simulated API that they
// run on. Use the API to test and profile subscribers without a cluster.
package bench

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/internal/testing/simapi"
)

// API is an API server in memory. It serves discovery, get, list, watch, create,
// update and delete, with label selectors and optimistic locking. It opens no
// socket and starts no goroutine, so it also works inside testing/synctest.
//
// It has no patch or apply, so Conditions and provisioning do not work on it, and
// no RBAC, validation, defaults, finalizers, subresources or streaming lists. Field
// selectors know only metadata.name and metadata.namespace.
type API struct {
	server *simapi.Server
}

// Kind is a kind for an API to serve: a built-in one, or a custom resource.
type Kind struct {
	GVK schema.GroupVersionKind
	// Resource is the plural in URLs. Default: guessed from the kind.
	Resource      string
	ClusterScoped bool
}

// NewAPI returns an empty API. It serves the given kinds, and Namespaces, Nodes,
// Pods, Services, ConfigMaps, Secrets and ServiceAccounts.
func NewAPI(kinds ...Kind) *API {
	var options simapi.Options
	for _, k := range kinds {
		guess, _ := meta.UnsafeGuessKindToResource(k.GVK)
		options.Kinds = append(options.Kinds, simapi.NewKind(k.GVK, cmp.Or(k.Resource, guess.Resource), !k.ClusterScoped))
	}
	return &API{simapi.New(options)}
}

// Config returns a config for tenantry.New and for client-go's clients. It has no rate limit.
func (a *API) Config() *rest.Config {
	config := a.server.Config()
	config.QPS = -1
	return config
}

// Put creates or replaces an object, and sets its UID and resourceVersion. A
// custom resource needs its apiVersion and kind set.
func (a *API) Put(object tenantry.Object) error {
	if _, err := a.kindOf(object); err != nil {
		return err
	}
	a.server.Put(object)
	return nil
}

// Delete removes an object, if it exists. A Namespace takes its contents with it.
func (a *API) Delete(object tenantry.Object) error {
	kind, err := a.kindOf(object)
	if err == nil {
		a.server.Delete(kind, object.GetNamespace(), object.GetName())
	}
	return err
}

func (a *API) kindOf(object tenantry.Object) (simapi.Kind, error) {
	kind, err := a.server.KindOf(object)
	switch {
	case err != nil:
		return kind, fmt.Errorf("bench: %w; pass its kind to NewAPI", err)
	case object.GetName() == "":
		return kind, fmt.Errorf("bench: a %s needs a name", kind.GVK.Kind)
	case kind.Namespaced != (object.GetNamespace() != ""):
		return kind, fmt.Errorf("bench: %s %q has the namespace %q, but namespaced is %t for its kind",
			kind.GVK.Kind, object.GetName(), object.GetNamespace(), kind.Namespaced)
	}
	return kind, nil
}
