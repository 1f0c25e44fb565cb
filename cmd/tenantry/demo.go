package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/internal/app/demo"
)

func newDemoCommand() *cobra.Command {
	var opts demo.Options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch the daemon at work on a throwaway local cluster",
		Long: `Starts a real etcd and kube-apiserver on loopback, creates tenants, and runs the daemon
on them: onboarding, label churn and a repair. It never touches your own cluster.

The binaries come from $KUBEBUILDER_ASSETS, from conda-forge if micromamba is on PATH,
or else are built once from Go modules. TENANTRY_KUBE_VERSION=1.34 or 1.37 picks one.`,
		Example: `  tenantry demo
  tenantry demo --tenants 50 --stay`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return demo.Run(cmd.Context(), opts, cmd.OutOrStdout()) },
	}
	flags := cmd.Flags()
	flags.IntVar(&opts.Tenants, "tenants", 500, "`NUMBER` of tenants to create")
	flags.DurationVar(&opts.Duration, "duration", 10*time.Second, "`DURATION` of the label churn")
	flags.BoolVar(&opts.Stay, "stay", false, "keep the cluster and the daemon running after the summary, until Ctrl-C")
	return cmd
}
