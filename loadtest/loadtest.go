// Package loadtest measures Tenantry beside its peers on a real API server, which it
// starts on loopback. Each scenario is one file here, and one command of cmd/loadtest.
package loadtest

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/loadtest/internal/contender"
)

// Run runs the scenario that args name. It fails if a target is missed or cannot be
// judged. Contenders run in copies of the calling program, so that program must hand
// its arguments to Run.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	root := &cobra.Command{
		Use:               "loadtest",
		Short:             "Measure Tenantry beside its peers on a throwaway local cluster",
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(
		newStartupCommand(),
		newChurnCommand(),
		newEventsCommand(),
		newSoakCommand(),
		newReplicasCommand(),
		newRollingUpdateCommand(),
		newReplicaCommand(),
		newFaultsCommand(),
		newOutageCommand(),
		newNoisyCommand(),
		newKillCommand(),
		newSparseCommand(), newFilterCommand(), newProxyCommand(),
		newOperatorCommand(), newOperatorMemoryCommand(),
		newOnboardCommand(),
		newAdmissionCommand(),
		newMemoryCommand(), newDaemonMemoryCommand(),
		newLongListCommand(),
		newCutCommand(),
		&cobra.Command{
			Use:    contender.Command,
			Hidden: true,
			RunE:   func(cmd *cobra.Command, _ []string) error { return contender.Serve(cmd.Context(), os.Stdin, stdout) },
		},
	)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}
