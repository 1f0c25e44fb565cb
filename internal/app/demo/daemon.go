package demo

import (
	"context"
	_ "embed" // for the daemon's config
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/rights"
	"github.com/tenantry/tenantry/internal/localcluster"
)

//go:embed config.yaml
var configFile []byte

const daemonUser = "tenantry"

// A daemon is `tenantry run` in a child process.
type daemon struct {
	process               *localcluster.Process
	needs                 rights.Needs
	started               time.Time
	address, adminAddress string
}

func startDaemon(ctx context.Context, cluster *localcluster.Cluster) (*daemon, error) {
	configPath, kubeconfig := filepath.Join(cluster.Dir(), "tenantry.yaml"), filepath.Join(cluster.Dir(), "daemon.kubeconfig")
	if err := os.WriteFile(configPath, configFile, 0o600); err != nil {
		return nil, err
	}
	needs, err := createUser(ctx, cluster, configPath, kubeconfig)
	if err != nil {
		return nil, err
	}
	addresses, err := localcluster.FreeAddresses(2)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	d := &daemon{needs: needs, started: time.Now(), address: addresses[0], adminAddress: addresses[1]}
	d.process, err = cluster.Spawn("daemon", exec.Command(self, "run", "--force-sweep",
		"--config", configPath, "--kubeconfig", kubeconfig, "--listen", d.address, "--admin-listen", d.adminAddress))
	if err != nil {
		return nil, err
	}
	return d, nil
}

// createUser grants what the config needs to an ordinary user, and writes that user's kubeconfig.
func createUser(ctx context.Context, cluster *localcluster.Cluster, configPath, kubeconfig string) (rights.Needs, error) {
	c, err := config.Load(configPath)
	if err != nil {
		return nil, err
	}
	needs := rights.For(c, nil)
	for namespace, rules := range needs.ByNamespace() {
		if _, err := cluster.Grant(ctx, daemonUser, namespace, rules...); err != nil {
			return nil, err
		}
	}
	credentials, err := cluster.UserConfig(daemonUser)
	if err != nil {
		return nil, err
	}
	return needs, localcluster.WriteKubeconfig(kubeconfig, credentials)
}
