package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fission/fission/pkg/utils"
	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// functionNamespace takes the workloads of the namespace "default".
const functionNamespace = "fission-function"

var env *clustertest.Env

func TestMain(m *testing.M) {
	// Fission reads FISSION_FUNCTION_NAMESPACE at init, which is too early for a test to set it.
	utils.DefaultNSResolver().FunctionNamespace = functionNamespace

	// MakeNewDeploy starts these loops, and Fission has no way to stop them.
	const pkg = "github.com/fission/fission/pkg/"
	goleak.VerifyTestMain(suite{m},
		goleak.IgnoreAnyFunction(pkg+"cache.(*Cache[...]).service"),
		goleak.IgnoreAnyFunction(pkg+"executor/fscache.(*FunctionServiceCache).service"),
		goleak.IgnoreAnyFunction(pkg+"executor/fscache.(*PoolCache).service"),
		goleak.IgnoreAnyFunction(pkg+"throttler.(*Throttler).service"),
		goleak.IgnoreAnyFunction(pkg+"throttler.(*Throttler).expiryService"),
	)
}

type suite struct{ tests *testing.M }

func (s suite) Run() int {
	code, err := s.run(context.Background())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

// run starts no controller manager, so that no garbage collector deletes a Deployment in the executor's place.
func (s suite) run(ctx context.Context) (code int, err error) {
	cluster, err := localcluster.Start(ctx, localcluster.Options{Progress: os.Stderr})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	env = &clustertest.Env{Cluster: cluster, Admin: cluster.Admin()}
	env.Dynamic, err = dynamic.NewForConfig(cluster.AdminConfig())
	if err != nil {
		return 0, err
	}
	if err := installCRDs(ctx, "functions", "environments"); err != nil {
		return 0, fmt.Errorf("cannot install Fission's CRDs: %w", err)
	}
	return s.tests.Run(), nil
}

func installCRDs(ctx context.Context, plurals ...string) error {
	dir, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/fission/fission").Output()
	if err != nil {
		return fmt.Errorf("go list: %w", err)
	}
	crds := env.Dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	for _, plural := range plurals {
		data, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "crds", "v1", "fission.io_"+plural+".yaml"))
		if err != nil {
			return err
		}
		var crd unstructured.Unstructured
		if err := yaml.Unmarshal(data, &crd); err != nil {
			return err
		}
		if _, err := crds.Create(ctx, &crd, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}
