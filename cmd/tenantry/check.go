package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/app/rights"
)

func newCheckCommand() *cobra.Command {
	var (
		s       settings
		offline bool
	)
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check a config, then the kinds and rights that it needs",
		Long: `Check a config, then ask the cluster whether it has the kinds that the config
names and whether the current user has the rights that it needs. Nothing is
written. The exit code is 1 if there is a problem.`,
		Example: `  tenantry check --config tenantry.yaml --offline
  tenantry check --config tenantry.yaml --kubeconfig daemon.kubeconfig
  helm template platform deploy/helm/tenantry -f values.yaml | tenantry check --config - --offline
  tenantry check --preset fission`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := s.load(cmd)
			if err != nil {
				return err
			}
			warn(cmd, c.Warnings)
			if offline {
				return printConfig(cmd, c)
			}
			return checkCluster(cmd, &s, c)
		},
	}
	s.addFlags(cmd)
	cmd.Flags().BoolVar(&offline, "offline", false, "check nothing against the cluster: print the config as it was read, and the rights that it needs")
	return cmd
}

func printConfig(cmd *cobra.Command, c *config.Config) error {
	if err := daemon.Validate(c); err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if err := c.Print(out); err != nil {
		return err
	}
	for _, need := range rights.For(c, nil) {
		fmt.Fprintln(out, "# needs", need)
	}
	if len(c.Provision.Objects) > 0 {
		for _, need := range rights.ForUninstall(c) {
			fmt.Fprintln(out, "# optional:", need)
		}
	}
	return nil
}

func checkCluster(cmd *cobra.Command, s *settings, c *config.Config) error {
	restConfig, err := s.cluster(c)
	if err != nil {
		return fmt.Errorf("%w; --offline checks the file alone", err)
	}
	problems, warnings, err := daemon.Check(cmd.Context(), c, restConfig)
	if err != nil {
		return err
	}
	warn(cmd, warnings)
	for _, problem := range problems {
		fmt.Fprintln(cmd.OutOrStdout(), problem)
	}
	if len(problems) > 0 {
		return fmt.Errorf("the config is valid, but %s is not ready for it; fix what is listed above", restConfig.Host)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "ok: the config is valid, and %s has the kinds and grants the rights that it needs\n", restConfig.Host)
	return nil
}
