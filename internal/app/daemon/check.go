package daemon

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

// Validate returns what would keep a daemon from starting with c on any cluster.
func Validate(c *config.Config) error {
	_, _, err := newManager(Options{Config: c, REST: &rest.Config{}}, nil)
	return err
}

// Check returns what would keep c from working on a cluster, as the user of restConfig, and
// warnings of what would keep it from clearing up after an earlier config, or from being
// uninstalled. It stores nothing there.
func Check(ctx context.Context, c *config.Config, restConfig *rest.Config) (problems, warnings []string, err error) {
	if _, _, err := newManager(Options{Config: c, REST: restConfig}, nil); err != nil {
		return nil, nil, err
	}
	if err := Reach(ctx, restConfig); err != nil {
		return nil, nil, err
	}
	client, disconnect, err := Connect(restConfig)
	if err != nil {
		return nil, nil, err
	}
	defer disconnect()

	served := newCatalog(client)
	resources, problems, err := checkKinds(ctx, c, served)
	if err != nil {
		return nil, nil, err
	}
	needs := rights.For(c, resources)
	missing, err := needs.Missing(ctx, client)
	if err != nil {
		return nil, nil, err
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
	warnings = checkRetired(ctx, c, client, served)
	if len(c.Provision.Objects) > 0 {
		warnings = append(warnings, warnOfMissing(ctx, client, rights.ForUninstall(c))...)
	}
	return slices.Compact(problems), warnings, nil
}

// lacking returns the rights and kinds that next needs beyond old, and that the cluster does not give yet.
// It asks nothing if next needs no more.
func lacking(ctx context.Context, client kubernetes.Interface, old, next *config.Config) []string {
	if len(rights.For(next, nil).Beyond(rights.For(old, nil))) == 0 {
		return nil
	}
	served := newCatalog(client)
	_, known, oldErr := checkKinds(ctx, old, served)
	resources, lacks, err := checkKinds(ctx, next, served)
	if err := cmp.Or(err, oldErr); err != nil {
		return []string{err.Error()}
	}
	lacks = slices.DeleteFunc(lacks, func(problem string) bool { return slices.Contains(known, problem) })
	return append(lacks, warnOfMissing(ctx, client, rights.For(next, resources).Beyond(rights.For(old, resources)))...)
}

func checkKinds(ctx context.Context, c *config.Config, served *catalog) (resources map[schema.GroupKind]string, problems []string, err error) {
	resources = map[schema.GroupKind]string{}
	for i, t := range c.Provision.Objects {
		resource, err := served.find(ctx, t.GVK)
		if err != nil {
			return nil, nil, err
		}
		if resource == nil {
			problems = append(problems, fmt.Sprintf("missing kind: the server has no %s in %s; install its CRD, or check the spelling", t.GVK.Kind, t.GVK.GroupVersion()))
			continue
		}
		resources[t.GVK.GroupKind()] = resource.Name
		if err := t.CheckScope(resource.Namespaced); err != nil {
			problems = append(problems, c.Provision.Origins[i]+": "+err.Error())
		}
	}
	return resources, problems, nil
}

// checkRetired warns of the rights that are missing on kinds which are in the record, and no longer in c.
func checkRetired(ctx context.Context, c *config.Config, client kubernetes.Interface, served *catalog) []string {
	if c.Name == "" {
		return nil
	}
	_, record, err := readRecord(ctx, c, client)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil // a first run has none, and the right to read it is checked with the others
	} else if err != nil {
		return []string{err.Error()}
	}
	kinds, patched := retired(c, record.Kinds, false), retired(c, record.Patched, true)
	resources := map[schema.GroupKind]string{}
	for _, gvk := range slices.Concat(kinds, patched) {
		if resource, _ := served.find(ctx, gvk); resource != nil { // otherwise its plural is guessed
			resources[gvk.GroupKind()] = resource.Name
		}
	}
	return warnOfMissing(ctx, client, rights.ForRetired(c, kinds, patched, resources))
}

// retired returns the recorded kinds that c no longer patches, or no longer provisions.
func retired(c *config.Config, recorded []schema.GroupVersionKind, patch bool) []schema.GroupVersionKind {
	return slices.DeleteFunc(slices.Clone(recorded), func(gvk schema.GroupVersionKind) bool {
		return slices.ContainsFunc(c.Provision.Objects, func(t manifest.Template) bool {
			return t.GVK.GroupKind() == gvk.GroupKind() && (t.Mode == manifest.Patch) == patch
		})
	})
}

func warnOfMissing(ctx context.Context, client kubernetes.Interface, needs rights.Needs) (warnings []string) {
	missing, err := needs.Missing(ctx, client)
	if err != nil {
		return []string{err.Error()}
	}
	for _, need := range missing {
		warnings = append(warnings, "missing right: "+need.String())
	}
	return warnings
}

// A catalog asks the server about each group and version once.
type catalog struct {
	client    kubernetes.Interface
	resources map[schema.GroupVersion][]metav1.APIResource
}

func newCatalog(client kubernetes.Interface) *catalog {
	return &catalog{client, map[schema.GroupVersion][]metav1.APIResource{}}
}

// find returns nil for a kind that the server lacks.
func (c *catalog) find(ctx context.Context, gvk schema.GroupVersionKind) (*metav1.APIResource, error) {
	gv := gvk.GroupVersion()
	if _, asked := c.resources[gv]; !asked {
		path := "/apis/" + gv.String()
		if gv.Group == "" {
			path = "/api/" + gv.Version
		}
		var list metav1.APIResourceList
		if err := c.client.Discovery().RESTClient().Get().AbsPath(path).Do(ctx).Into(&list); err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("cannot ask the server for the kinds of %s: %w", gv, err)
		}
		c.resources[gv] = list.APIResources
	}
	for _, r := range c.resources[gv] {
		if r.Kind == gvk.Kind && !strings.Contains(r.Name, "/") {
			return &r, nil
		}
	}
	return nil, nil
}
