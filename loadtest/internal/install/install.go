// Package install sets up provisioning on a fixture, moves namespaces in and out of
// tenancy, and judges the result by reading the cluster.
package install

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/loadtest/internal/fixture"
)

const configFormat = `name: %[1]s
selector: %[2]s
provision:
  namespace: default
  objects:
    - apiVersion: v1
      kind: ServiceAccount
      metadata: {name: %[1]s}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata: {name: %[1]s}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
      subjects: [{kind: ServiceAccount, name: %[1]s, namespace: $(NAMESPACE)}]
`

// An Install is a config that keeps a ServiceAccount and a RoleBinding in every tenant.
// Each has a name of its own, so that it starts from nothing whatever ran before.
type Install struct {
	ConfigPath string

	name    string // of the install and of its objects
	fixture *fixture.Fixture
	client  metadata.Interface
	tenants sets.Set[string]
	foreign map[objectKey]string // the resourceVersion of each planted object
}

// New writes the config, and grants what it needs to the fixture's ordinary user.
func New(ctx context.Context, f *fixture.Fixture) (*Install, error) {
	name := "load-" + rand.String(6)
	in := &Install{
		ConfigPath: filepath.Join(f.Cluster.Dir(), name+".yaml"),
		name:       name, fixture: f, tenants: sets.New(f.Tenants.Namespaces...), foreign: map[objectKey]string{},
	}
	if err := os.WriteFile(in.ConfigPath, fmt.Appendf(nil, configFormat, name, f.Tenants.Selector), 0o600); err != nil {
		return nil, err
	}
	c, err := config.Load(in.ConfigPath)
	if err != nil {
		return nil, err
	}
	for namespace, rules := range rights.For(c, nil).ByNamespace() {
		if err := f.Grant(ctx, namespace, rules...); err != nil {
			return nil, err
		}
	}
	in.client, err = metadata.NewForConfig(f.Cluster.AdminConfig())
	return in, err
}

// Tenants returns the namespaces that are tenants now, in order.
func (in *Install) Tenants() []string { return sets.List(in.tenants) }

// Flip makes a tenant leave, or another namespace join.
func (in *Install) Flip(ctx context.Context, namespace string) error {
	joins := !in.tenants.Has(namespace)
	if err := in.fixture.Relabel(ctx, namespace, joins); err != nil {
		return fmt.Errorf("cannot change the label of %s: %w", namespace, err)
	}
	if joins {
		in.tenants.Insert(namespace)
	} else {
		in.tenants.Delete(namespace)
	}
	return nil
}

// Restore puts the labels back as the fixture had them.
func (in *Install) Restore(ctx context.Context) error {
	for namespace := range in.tenants.SymmetricDifference(sets.New(in.fixture.Tenants.Namespaces...)) {
		if err := in.Flip(ctx, namespace); err != nil {
			return err
		}
	}
	return nil
}
