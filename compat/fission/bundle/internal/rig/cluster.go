// Package rig runs Fission's processes on a local cluster, for the tests and the load scenario.
package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/fission/fission/pkg/generated/clientset/versioned"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantry/tenantry/internal/localcluster"
)

// Home is the namespace that Fission is installed in.
const Home = "fission"

// A Cluster has Fission's CRDs. It has no controllers, so only Fission deletes anything.
type Cluster struct {
	*localcluster.Cluster
	Fission versioned.Interface // an admin's

	Module string // this module's folder

	source string              // Fission's
	env    map[string][]string // what the chart gives each component
}

// Start returns a cluster without the chart. Call it from within this module, in a new network namespace.
func Start(ctx context.Context) (*Cluster, error) {
	if err := raiseLoopback(); err != nil {
		return nil, err
	}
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
	c.source, c.Module, _ = strings.Cut(strings.TrimSpace(string(dirs)), "\n")
	if err := c.install(ctx); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) install(ctx context.Context) error {
	crds, _ := filepath.Glob(filepath.Join(c.source, "crds", "v1", "fission.io_*.yaml"))
	if _, err := c.Kubectl(ctx, nil, "create", "--validate=false", "-f", strings.Join(crds, ",")); err != nil {
		return err
	}
	if err := c.CreateNamespace(ctx, Home); err != nil {
		return err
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

// Kubectl runs as the admin.
func (c *Cluster) Kubectl(ctx context.Context, input []byte, args ...string) ([]byte, error) {
	return c.Command(ctx, input, "kubectl", args...)
}

// Command runs a program that can find no cluster but this one.
func (c *Cluster) Command(ctx context.Context, input []byte, program string, args ...string) ([]byte, error) {
	kubeconfig := filepath.Join(c.Dir(), "admin.kubeconfig")
	if err := localcluster.WriteKubeconfig(kubeconfig, c.AdminConfig()); err != nil {
		return nil, err
	}
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"HOME=" + c.Dir(), "KUBECONFIG=" + kubeconfig, "PATH=" + os.Getenv("PATH")}
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaints
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w (.ci/tools installs helm and kubectl): %s", program, err, &complaints)
	}
	return output, nil
}

// CreateNamespace makes one that is no tenant.
func (c *Cluster) CreateNamespace(ctx context.Context, name string) error {
	_, err := c.Admin().CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return err
}

// SetManaged puts the label fission.io/managed on a namespace, or takes it off.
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
