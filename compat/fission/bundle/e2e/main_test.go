// Package e2e tests the processes of bin/fission-bundle on a real API server. Every process
// sees every labelled namespace, so the tests take turns.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tenantry/tenantry/compat/fission/bundle/internal/rig"
)

var (
	cluster *rig.Cluster
	binary  string
)

func TestMain(m *testing.M) {
	code, err := run(context.Background(), m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func run(ctx context.Context, m *testing.M) (code int, err error) {
	binary, err = filepath.Abs("../../../../bin/fission-bundle")
	for _, path := range []string{binary, binary + "-stock"} {
		_, missing := os.Stat(path)
		err = errors.Join(err, missing)
	}
	if err != nil {
		return 0, fmt.Errorf("%w; make test-fission builds both", err)
	}
	cluster, err = rig.Start(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if err := errors.Join(cluster.InstallChart(ctx, "tenancy.mode=dynamic"), cluster.GrantExtra(ctx)); err != nil {
		return 0, err
	}
	return m.Run(), nil
}
