package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/tenantry/tenantry/internal/app/config"
	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/app/proxy"
)

func newProxyCommand() *cobra.Command {
	var (
		cluster                kubeconfigFlags
		opts                   = proxy.Options{Options: daemon.Options{Config: &config.Config{}}}
		format, level, onLeave string
	)
	cmd := &cobra.Command{
		Use:     "proxy",
		Short:   "Be the API server of an unchanged controller, which then sees only the tenants",
		Example: "  tenantry proxy --selector example.com/tenant=true --on-leave delete --write-kubeconfig /run/tenantry/kubeconfig",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			switch {
			case onLeave != "delete" && onLeave != "keep":
				return fmt.Errorf(`--on-leave is %q; use "delete" to report a leaving tenant's objects as deleted, or "keep" for a controller that would then destroy something`, onLeave)
			case opts.Config.Selector == "" && len(opts.Config.Namespaces) == 0:
				return errors.New("give --selector, --namespaces or both")
			case opts.Kubeconfig == "":
				return errors.New("give --write-kubeconfig, since only the holder of its token is served")
			}
			if opts.Log, err = newLogger(cmd.ErrOrStderr(), format, level); err != nil {
				return err
			}
			klog.SetLogger(opts.Log.WithName("client-go"))
			if opts.REST, opts.Namespace, err = daemon.Kubeconfig(cluster.kubeconfig, cluster.context); err != nil {
				return err
			}
			opts.Keep = onLeave == "keep"
			return proxy.Run(cmd.Context(), opts)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&opts.Config.Selector, "selector", "", "label `SELECTOR` of the tenants")
	flags.StringSliceVar(&opts.Config.Namespaces, "namespaces", nil, "comma-separated `NAMES` that are tenants whatever their labels")
	flags.StringVar(&onLeave, "on-leave", "", "`WHAT` a leaving tenant's objects do: delete (they are reported as deleted) or keep (they stay as last seen)")
	flags.BoolVar(&opts.AllowPartial, "allow-partial", false, "answer a cluster-wide read without the tenants that cannot be read")
	flags.StringVar(&opts.Serve, "serve", "127.0.0.1:8001", "`ADDRESS` of the API")
	flags.StringVar(&opts.Kubeconfig, "write-kubeconfig", "", "`FILE` to write for the controller; a restart reuses its token")
	flags.StringVar(&opts.Account, "write-account", "", "`FOLDER` in which to write token, ca.crt and namespace, for a program that knows only the in-cluster config")
	cluster.addTo(cmd)
	addPortFlags(cmd, &opts.Options)
	addLogFlags(cmd, &format, &level)
	return cmd
}
