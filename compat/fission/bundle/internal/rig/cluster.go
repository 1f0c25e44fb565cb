// Package rig runs Fission's processes on a local cluster, for the tests and the load scenario.
package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/fission/fission/pkg/generated/clientset/versioned"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"github.com/tenantry/tenantry/internal/localcluster"
)

// Home is the namespace that Fission is installed in.
const Home = "fission"

// A Cluster has Fission's CRDs and accounts. It has no controllers, so only Fission deletes anything.
type Cluster struct {
	*localcluster.Cluster
	Fission versioned.Interface // an admin's

	source, module string // the folders of Fission, and of this module
}

// Start returns a cluster on which the accounts have no rights yet. Call it from within this module.
func Start(ctx context.Context) (*Cluster, error) {
	dirs, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}",
		"github.com/fission/fission", "github.com/tenantry/tenantry/compat/fission/bundle").Output()
	if err != nil {
		return nil, fmt.Errorf("go list cannot find Fission's source: %w", err)
	}
	local, err := localcluster.Start(ctx, localcluster.Options{Progress: os.Stderr})
	if err != nil {
		return nil, err
	}
	c := &Cluster{Cluster: local, Fission: versioned.NewForConfigOrDie(local.AdminConfig())}
	c.source, c.module, _ = strings.Cut(strings.TrimSpace(string(dirs)), "\n")
	if err := c.install(ctx); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) install(ctx context.Context) error {
	crds, _ := filepath.Glob(filepath.Join(c.source, "crds", "v1", "fission.io_*.yaml"))
	for _, path := range crds {
		if err := c.createFrom(ctx, path); err != nil {
			return err
		}
	}
	if err := c.CreateNamespace(ctx, Home); err != nil {
		return err
	}
	for _, name := range append([]string{Webhook}, components...) {
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "fission-" + name}}
		if _, err := c.Admin().CoreV1().ServiceAccounts(Home).Create(ctx, account, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return Await(ctx, time.Minute, "Fission's CRDs are served", func() bool {
		served, err := c.Admin().Discovery().ServerResourcesForGroupVersion("fission.io/v1")
		if err != nil {
			return false
		}
		kinds := map[string]bool{}
		for _, resource := range served.APIResources {
			kinds[resource.Kind] = true
		}
		return len(kinds) == len(crds)
	})
}

func (c *Cluster) createFrom(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	client := dynamic.NewForConfigOrDie(c.AdminConfig())
	for documents := yaml.NewYAMLToJSONDecoder(file); ; {
		var object unstructured.Unstructured
		err := documents.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && object.Object != nil {
			resource := object.GroupVersionKind().GroupVersion().WithResource(strings.ToLower(object.GetKind()) + "s")
			_, err = client.Resource(resource).Namespace(object.GetNamespace()).Create(ctx, &object, metav1.CreateOptions{})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
}

// CreateNamespace makes one that is no tenant.
func (c *Cluster) CreateNamespace(ctx context.Context, name string) error {
	_, err := c.Admin().CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return err
}

// SetManaged puts Fission's label on a namespace, or takes it off.
func (c *Cluster) SetManaged(ctx context.Context, name string, managed bool) error {
	patch := `{"metadata":{"labels":{"fission.io/managed":null}}}`
	if managed {
		patch = `{"metadata":{"labels":{"fission.io/managed":"true"}}}`
	}
	_, err := c.Admin().CoreV1().Namespaces().Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

// Condition returns the executor's condition on a namespace, which is empty if it has none.
func Condition(namespace *corev1.Namespace) corev1.NamespaceCondition {
	for _, condition := range namespace.Status.Conditions {
		if condition.Type == "tenantry.io/fission-executor" {
			return condition
		}
	}
	return corev1.NamespaceCondition{}
}

// Await polls until condition holds. what says what it means, for the error.
func Await(ctx context.Context, timeout time.Duration, what string, condition func() bool) error {
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, timeout, true, func(context.Context) (bool, error) { return condition(), nil })
	if err != nil {
		return fmt.Errorf("after %s, still not true: %s: %w", timeout, what, err)
	}
	return nil
}
