package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/config"
	"github.com/tenantry/tenantry/internal/rights"
)

// Check returns what would keep c from working on a cluster, as the user of restConfig. It stores nothing there.
func Check(ctx context.Context, c *config.Config, restConfig *rest.Config) (problems []string, err error) {
	if _, err := newManager(Options{Config: c, REST: restConfig}, nil); err != nil {
		return nil, err
	}
	if err := Reach(ctx, restConfig); err != nil {
		return nil, err
	}
	client, disconnect, err := Connect(restConfig)
	if err != nil {
		return nil, err
	}
	defer disconnect()

	resources, problems, err := checkKinds(ctx, c, client)
	if err != nil {
		return nil, err
	}
	needs := rights.For(c, resources)
	missing, err := needs.Missing(ctx, client)
	if err != nil {
		return nil, err
	}
	for _, need := range missing {
		problems = append(problems, "missing right: "+need.String())
	}
	for namespace := range needs.ByNamespace() {
		if namespace == "" {
			continue
		}
		// Without the right to read it, the namespace gets the benefit of the doubt.
		if _, err := client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			problems = append(problems, fmt.Sprintf("missing namespace: %s holds the daemon's own objects; create it", namespace))
		}
	}
	slices.Sort(problems)
	return slices.Compact(problems), nil
}

func checkKinds(ctx context.Context, c *config.Config, client kubernetes.Interface) (resources map[schema.GroupKind]string, problems []string, err error) {
	resources = map[schema.GroupKind]string{}
	served := map[schema.GroupVersion][]metav1.APIResource{}
	for _, t := range c.Provision.Objects {
		gv := t.GVK.GroupVersion()
		if _, asked := served[gv]; !asked {
			path := "/apis/" + gv.String()
			if gv.Group == "" {
				path = "/api/" + gv.Version
			}
			var list metav1.APIResourceList
			if err := client.Discovery().RESTClient().Get().AbsPath(path).Do(ctx).Into(&list); err != nil && !apierrors.IsNotFound(err) {
				return nil, nil, fmt.Errorf("cannot ask the server for the kinds of %s: %w", gv, err)
			}
			served[gv] = list.APIResources
		}
		i := slices.IndexFunc(served[gv], func(r metav1.APIResource) bool { return r.Kind == t.GVK.Kind && !strings.Contains(r.Name, "/") })
		if i < 0 {
			problems = append(problems, fmt.Sprintf("missing kind: the server has no %s in %s; install its CRD, or check the spelling", t.GVK.Kind, gv))
			continue
		}
		resources[t.GVK.GroupKind()] = served[gv][i].Name
		if err := t.CheckScope(served[gv][i].Namespaced); err != nil {
			problems = append(problems, err.Error())
		}
	}
	return resources, problems, nil
}
