package main

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/tenantry/tenantry/internal/app/daemon"
)

func newRunCommand() *cobra.Command {
	var (
		s             settings
		opts          daemon.Options
		format, level string
	)
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Provision every tenant, repair drift and clean up after those that leave",
		Example: `  tenantry run --config tenantry.yaml
  tenantry run --config tenantry.yaml --context staging --log-format text
  tenantry run --config-from configmap/tenantry-system/tenantry   # follows its changes
  tenantry run --preset fission --control-plane-namespace fission`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if opts.Log, err = newLogger(cmd.ErrOrStderr(), format, level); err != nil {
				return err
			}
			klog.SetLogger(opts.Log.WithName("client-go"))
			if opts.Config, err = s.load(cmd); err != nil {
				return err
			}
			if opts.REST, err = s.cluster(opts.Config); err != nil {
				return err
			}
			for _, warning := range opts.Config.Warnings {
				opts.Log.Info("check the config", "warning", warning)
			}
			opts.Overrides = overridesOf(cmd)
			return daemon.Run(cmd.Context(), opts)
		},
	}
	s.addFlags(cmd)
	flags := cmd.Flags()
	addPortFlags(cmd, &opts)
	flags.BoolVar(&opts.ForceSweep, "force-sweep", false, "delete even when it looks like a mistake: no objects, a mass departure, or a lost record")
	flags.StringVar(&opts.SpareRole, "spare-role", "", "`NAME` of a ClusterRole, bound to the daemon, in which it keeps a config's rights until its objects are gone")
	addLogFlags(cmd, &format, &level)
	return cmd
}

func addPortFlags(cmd *cobra.Command, opts *daemon.Options) {
	cmd.Flags().StringVar(&opts.Listen, "listen", ":8080", "`ADDRESS` of /healthz, /readyz and /metrics; empty for none")
	cmd.Flags().StringVar(&opts.AdminListen, "admin-listen", "127.0.0.1:8081", "`ADDRESS` of the status page, /api/v1/tenants and pprof; empty for none")
}

func addLogFlags(cmd *cobra.Command, format, level *string) {
	cmd.Flags().StringVar(format, "log-format", "json", "`FORMAT` of the log: json or text")
	cmd.Flags().StringVar(level, "log-level", "info", "`LEVEL` of the log: debug, info or error")
}

func newLogger(w io.Writer, format, level string) (logr.Logger, error) {
	var threshold slog.Level
	if err := threshold.UnmarshalText([]byte(level)); err != nil {
		return logr.Logger{}, fmt.Errorf("--log-level: %q is not a level; use debug, info or error", level)
	}
	options := &slog.HandlerOptions{Level: threshold}
	switch format {
	case "json":
		return logr.FromSlogHandler(slog.NewJSONHandler(w, options)), nil
	case "text":
		return logr.FromSlogHandler(slog.NewTextHandler(w, options)), nil
	}
	return logr.Logger{}, fmt.Errorf("--log-format: %q is not a format; use json or text", format)
}
