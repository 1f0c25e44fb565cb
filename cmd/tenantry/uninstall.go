package main

import (
	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/internal/app/daemon"
	"github.com/tenantry/tenantry/internal/app/inspect"
)

func newUninstallCommand() *cobra.Command {
	var (
		s             settings
		opts          daemon.Options
		deleteObjects bool
	)
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove a stopped install's marks, conditions, Leases and record, and keep its objects",
		Long: `Take Tenantry's marks off every object of this install, and remove its conditions, Leases
and record. The objects stay, and so do the fields that it patched into those of others.

Stop the daemon first, and give its config. It needs the daemon's rights and delete on the record,
all of which the chart grants. The exit code is 1 if anything is left. It can be run again, and
then goes on where it stopped.`,
		Example: `  tenantry uninstall --config tenantry.yaml
  tenantry uninstall --config tenantry.yaml --delete-objects`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if opts.Config, err = s.load(cmd); err != nil {
				return err
			}
			if opts.REST, err = s.cluster(opts.Config); err != nil {
				return err
			}
			removal, err := daemon.Uninstall(cmd.Context(), opts, deleteObjects)
			if removal != nil {
				warn(cmd, removal.Objects.Warnings)
				inspect.Printer{Out: cmd.OutOrStdout(), Colour: takesColour(cmd.OutOrStdout())}.Removal(*removal)
			}
			return err
		},
	}
	s.addFlags(cmd)
	cmd.Flags().BoolVar(&deleteObjects, "delete-objects", false, "also delete the objects and undo the patches, whatever maxDeletes says; storage and what was adopted or kept stay")
	return cmd
}
