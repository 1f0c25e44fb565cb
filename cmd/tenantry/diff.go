package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/app/inspect"
)

// errDiffers sets the exit code, and is not printed.
var errDiffers = errors.New("the cluster does not match the config")

func newDiffCommand() *cobra.Command {
	var (
		s      settings
		opts   daemon.Options
		output format
		wait   time.Duration
	)
	cmd := &cobra.Command{
		Use:   "diff",
		Short: "Show what a run with this config would change",
		Long: `Show what a run with this config would create, update, recreate, delete and release, and
which deletions it would hold. It stores nothing. It gives the old and the new value of each
field, and of a Secret only the keys.

It needs list on namespaces and on the config's kinds, and get on the daemon's record.
The exit code is 0 if the cluster matches, 1 if there are changes or problems, and 2 on any error.`,
		Example: `  tenantry diff --config tenantry.yaml
  tenantry diff --config tenantry.yaml -o json | jq -e '.delete + .recreate == 0'
  tenantry diff --config tenantry.yaml --wait 5m   # after a rollout`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if wait < 0 {
				return fmt.Errorf("--wait: %s is negative; give a time such as 5m", wait)
			}
			if opts.Config, err = s.load(cmd); err != nil {
				return err
			}
			warn(cmd, opts.Config.Warnings)
			if opts.REST, err = s.cluster(opts.Config); err != nil {
				return err
			}
			report, err := daemon.AwaitMatch(cmd.Context(), opts, wait)
			if err != nil {
				return err
			}
			diff := inspect.DiffOf(report, opts.Config)
			if wait > 0 && len(diff.Groups) > 0 {
				diff.Warnings = append(diff.Warnings, fmt.Sprintf("the cluster still differs after %s", wait))
			}
			if err := show(cmd, output, diff, diff.Warnings, inspect.Printer.Diff); err != nil || len(diff.Groups) == 0 {
				return err
			}
			return errDiffers
		},
	}
	s.addFlags(cmd)
	output.addTo(cmd)
	cmd.Flags().DurationVar(&wait, "wait", 0, "look again until nothing differs, for up to this `DURATION`")
	cmd.Flags().BoolVar(&opts.ForceSweep, "force-sweep", false, "show what a run with --force-sweep would do")
	return cmd
}
