package loadtest

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/leak/leaktest"
	"github.com/tenantry/tenantry/loadtest/internal/contender"
	"github.com/tenantry/tenantry/loadtest/internal/report"
)

func TestMain(m *testing.M) {
	// A scenario runs this binary again as each contender.
	if len(os.Args) == 2 && os.Args[1] == contender.Command {
		if err := Run(context.Background(), os.Args[1:], os.Stdout, os.Stderr); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	leaktest.Main(m)
}

func TestStartupWithoutThePeerCannotPass(t *testing.T) {
	// Use the binaries that the other tests use, whichever they are.
	binaries, err := localcluster.Fetch(t.Context(), localcluster.Options{})
	require.NoError(t, err)
	t.Setenv("KUBEBUILDER_ASSETS", binaries)
	profiles := t.TempDir()

	var out strings.Builder
	args := strings.Fields("startup --tenants 5 --others 2 --runs 1 --contenders tenantry/namespaced --profiles")
	err = Run(t.Context(), append(args, profiles, "--out", profiles), &out, io.Discard)

	require.ErrorContains(t, err, "15 of 17 targets")
	assert.Regexp(t, `NO DATA +tenantry/namespaced: live MiB against`, out.String())
	assert.Regexp(t, `met +tenantry/namespaced: peak loads`, out.String())
	assert.FileExists(t, filepath.Join(profiles, "startup.svg"))
	assert.FileExists(t, filepath.Join(profiles, "tenantry-namespaced-5.cpu.prof"))
	assert.FileExists(t, filepath.Join(profiles, "tenantry-namespaced-5.heap.prof"))
}

func TestBadFlagsAreRefusedBeforeAClusterStarts(t *testing.T) {
	for flags, want := range map[string]string{
		"--contenders tenantri": `unknown contender "tenantri"`,
		"--runs 0":              "--runs",
		"--tenants 0":           "--tenants",
		"--objects -1":          "--objects",
	} {
		assert.ErrorContains(t, Run(t.Context(), strings.Fields("startup "+flags), io.Discard, io.Discard), want)
	}
}

func TestPeerCountsAtItsBetterSettingFigureByFigure(t *testing.T) {
	var results report.Results[start]
	add := func(name contender.Name, live, rss uint64) {
		results.Add(string(name), start{Usage: contender.Usage{LiveBytes: live, PeakRSSBytes: rss}})
	}
	add(contender.TenantryCluster, 50, 50)
	add(contender.ClusterWideStreaming, 100, 400)
	add(contender.ClusterWideList, 400, 300)
	add(contender.ClusterWideListHTTP1, 400, 200)

	targets := startupTargets(&results)
	assert.Equal(t, 0.5, targets[0].Value)
	assert.Equal(t, 0.25, targets[1].Value)
}
