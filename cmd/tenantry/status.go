package main

import (
	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/app/inspect"
)

// lookFlags are the flags that status and explain share.
type lookFlags struct {
	kubeconfigFlags
	leaseNamespace string
	format         format
}

func (l *lookFlags) addFlags(cmd *cobra.Command) {
	l.addTo(cmd)
	l.format.addTo(cmd)
	cmd.Flags().StringVarP(&l.leaseNamespace, "namespace", "n", "", "`NAMESPACE` that holds the Leases and the record (default all that you may read)")
}

// look runs read on the chosen cluster.
func (l *lookFlags) look(cmd *cobra.Command, read func(inspect.Reader) (inspect.Stored, error)) (inspect.Stored, error) {
	restConfig, home, err := daemon.Kubeconfig(l.kubeconfig, l.context)
	if err == nil {
		err = daemon.Reach(cmd.Context(), restConfig)
	}
	if err != nil {
		return inspect.Stored{}, err
	}
	client, disconnect, err := daemon.Connect(restConfig)
	if err != nil {
		return inspect.Stored{}, err
	}
	defer disconnect()
	return read(inspect.Reader{Client: client, LeaseNamespace: l.leaseNamespace, Home: home})
}

func newStatusCommand() *cobra.Command {
	var flags lookFlags
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the components, replicas, shards, unhealthy tenants and held deletions of a cluster",
		Long: `Show every component that keeps Namespace conditions or Leases in the cluster. It needs
list on namespaces, on leases for the replicas and shards, and on configmaps for held deletions.
In place of the last, get on the ConfigMap <name>-provisioned-kinds will do.

As with kubectl get, the exit code is 0 whatever the tenants' health, and 1 if they cannot be read.`,
		Example: `  tenantry status
  tenantry status --context staging -n tenantry-system
  tenantry status -o json | jq -r '.components[].unhealthy[].name'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			stored, err := flags.look(cmd, func(r inspect.Reader) (inspect.Stored, error) {
				s, err := r.All(cmd.Context())
				if err != nil {
					return s, err
				}
				return r.WithRecords(cmd.Context(), s, nil), nil
			})
			if err != nil {
				return err
			}
			status := stored.Status()
			return show(cmd, flags.format, status, status.Warnings, inspect.Printer.Status)
		},
	}
	flags.addFlags(cmd)
	return cmd
}
