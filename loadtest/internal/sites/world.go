// Package sites runs examples/operator as processes on a local cluster, and keeps a journal of their reconciles.
package sites

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/localcluster"
)

const (
	// Busy names the Site of each tenant that can be reconciled without end. The other, blog, is edited.
	Busy = "busy"
	blog = "blog"

	user, home = "operator", metav1.NamespaceDefault
	label      = "example.com/sites"
	editEvery  = 50 * time.Millisecond
)

// Load is the size of a world.
type Load struct {
	Source               string // the folder of examples/operator
	Tenants, Workers     int
	Wait, Lease, Timeout time.Duration
}

// A World is a cluster with tenants and their Sites. It takes one call at a time.
type World struct {
	Cluster *localcluster.Cluster
	Tenants []string
	journal

	load                Load
	program, kubeconfig string
	sites               dynamic.NamespaceableResourceInterface
	replicas            []*replica // the oldest first
	started             int
	last                Order // that still holds
	readers             sync.WaitGroup
}

// Start builds the operator, and returns a world in which none runs yet.
func Start(ctx context.Context, load Load, opts localcluster.Options) (*World, error) {
	cluster, err := localcluster.Start(ctx, opts)
	if err != nil {
		return nil, err
	}
	w := &World{Cluster: cluster, load: load, program: filepath.Join(cluster.Dir(), "operator"), kubeconfig: filepath.Join(cluster.Dir(), "operator.kubeconfig")}
	for _, step := range []func(context.Context) error{w.build, w.define, w.grant, w.populate} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, w.Stop())
		}
	}
	return w, nil
}

// Stop ends every process.
func (w *World) Stop() error {
	defer w.readers.Wait()
	return w.Cluster.Stop()
}

func (w *World) build(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-C", w.load.Source, "-o", w.program, ".")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build %s; run this from the root of a clone, or give --example: %w\n%s", w.load.Source, err, output)
	}
	return nil
}

func (w *World) define(ctx context.Context) error {
	var crd unstructured.Unstructured
	text, err := os.ReadFile(filepath.Join(w.load.Source, "crd.yaml"))
	if err := errors.Join(err, yaml.Unmarshal(text, &crd)); err != nil {
		return err
	}
	admin, err := dynamic.NewForConfig(w.Cluster.AdminConfig())
	if err != nil {
		return err
	}
	definitions := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	if _, err := admin.Resource(definitions).Create(ctx, &crd, metav1.CreateOptions{}); err != nil {
		return err
	}
	resource, err := w.Cluster.InstallCRD(ctx, "examples.tenantry.io", "Site") // it exists, so this only waits until it is served
	w.sites = admin.Resource(resource)
	return err
}

// grant gives the operator the roles that the example ships, and no others.
func (w *World) grant(ctx context.Context) error {
	text, err := os.ReadFile(filepath.Join(w.load.Source, "roles.yaml"))
	if err != nil {
		return err
	}
	for document := range bytes.SplitSeq(text, []byte("\n---\n")) {
		var role rbacv1.ClusterRole
		if err := yaml.UnmarshalStrict(document, &role); err != nil {
			return err
		}
		if _, err := w.Cluster.Grant(ctx, user, "", role.Rules...); err != nil {
			return err
		}
	}
	config, err := w.Cluster.UserConfig(user)
	if err != nil {
		return err
	}
	return localcluster.WriteKubeconfig(w.kubeconfig, config)
}

func (w *World) populate(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range w.load.Tenants {
		name := fmt.Sprintf("tenant-%04d", i)
		w.Tenants = append(w.Tenants, name)
		group.Go(func() error {
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{label: "true"}}}
			_, err := w.Cluster.Admin().CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
			for _, site := range []string{Busy, blog} {
				obj := &unstructured.Unstructured{}
				obj.SetGroupVersionKind(schema.GroupVersionKind{Group: "examples.tenantry.io", Version: "v1", Kind: "Site"})
				obj.SetName(site)
				if err == nil {
					err = unstructured.SetNestedField(obj.Object, "first", "spec", "pages", "home")
				}
				if err == nil {
					_, err = w.sites.Namespace(name).Create(ctx, obj, metav1.CreateOptions{})
				}
			}
			return err
		})
	}
	return group.Wait()
}

func (w *World) edit(ctx context.Context, tenant string) error {
	patch := `{"spec":{"pages":{"home":"` + strconv.FormatInt(time.Now().UnixNano(), 10) + `"}}}`
	_, err := w.sites.Namespace(tenant).Patch(ctx, blog, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

// Edit changes the blogs of tenants at random, until stop is called or ctx ends.
func (w *World) Edit(ctx context.Context) (stop func() error) {
	editing, cancel := context.WithCancel(ctx)
	var group errgroup.Group
	group.Go(func() (err error) {
		for random := rand.New(rand.NewPCG(1, 1)); err == nil && dispatch.Sleep(editing, editEvery); {
			err = w.edit(ctx, w.Tenants[random.IntN(len(w.Tenants))])
		}
		return err
	})
	return func() error {
		cancel()
		return group.Wait()
	}
}

func (w *World) await(ctx context.Context, what string, done func(context.Context) (bool, error)) error {
	if err := wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, w.load.Timeout, true, done); err != nil {
		return fmt.Errorf("while waiting until %s: %w", what, err)
	}
	return nil
}

// Waits changes each tenant's blog, and returns how long each change waited for its Reconcile to begin.
func (w *World) Waits(ctx context.Context, tenants []string) (waits []time.Duration, err error) {
	sent := map[string]time.Time{}
	for _, tenant := range tenants {
		sent[tenant] = time.Now()
		if err := w.edit(ctx, tenant); err != nil {
			return nil, err
		}
		dispatch.Sleep(ctx, editEvery/2)
	}
	err = w.await(ctx, "every change is reconciled", func(context.Context) (bool, error) {
		waits = w.firstSince(blog, sent)
		return len(waits) == len(tenants), nil
	})
	return waits, err
}

// Unreconciled returns how many Sites lack their page or their status, once none does or the time is up.
func (w *World) Unreconciled(ctx context.Context) (left int, err error) {
	err = w.await(ctx, "every Site is reconciled", func(ctx context.Context) (bool, error) {
		sites, err := w.sites.List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		pages, err := w.Cluster.Admin().CoreV1().ConfigMaps("").List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		texts := map[string]string{}
		for _, page := range pages.Items {
			texts[page.Namespace+"/"+page.Name] = page.Data["text"]
		}
		left = len(slices.DeleteFunc(sites.Items, func(site unstructured.Unstructured) bool {
			text, _, _ := unstructured.NestedString(site.Object, "spec", "pages", "home")
			observed, _, _ := unstructured.NestedInt64(site.Object, "status", "observedGeneration")
			return observed == site.GetGeneration() && texts[site.GetNamespace()+"/"+site.GetName()+".home"] == text
		}))
		return left == 0, nil
	})
	if left > 0 && ctx.Err() == nil && wait.Interrupted(err) {
		return left, nil
	}
	return left, err
}
