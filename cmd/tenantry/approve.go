package main

import (
	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/app/inspect"
)

func newApproveCommand() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use:   "approve",
		Short: "Let the deletions that are held now go ahead",
		Long: `Let the deletions that are held now go ahead, and no later ones. "tenantry status" shows
them first. Running processes need no restart.

Give the daemon's config, which says where its record is: the ConfigMap <name>-provisioned-kinds.
It needs get and update on that. The exit code is 0 also if nothing is held.`,
		Example: `  tenantry approve --config tenantry.yaml
  tenantry approve --config-from configmap/tenantry-system/tenantry-platform
  tenantry approve --preset fission --context staging`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := s.load(cmd)
			if err != nil {
				return err
			}
			restConfig, err := s.cluster(c)
			if err != nil {
				return err
			}
			record, err := daemon.Approve(cmd.Context(), c, restConfig)
			if err != nil {
				return err
			}
			inspect.Printer{Out: cmd.OutOrStdout()}.Approval(inspect.Record{Record: record, Component: c.Name, Namespace: c.Provision.Namespace})
			return nil
		},
	}
	s.addFlags(cmd)
	return cmd
}
