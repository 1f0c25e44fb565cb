// Command tenantry provisions the tenant namespaces of a Kubernetes cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"
)

func main() {
	// Without a container's limit, or with GOMEMLIMIT set, this changes nothing.
	_, _ = memlimit.Set(memlimit.WithRatio(0.9))
	if os.Getenv("GOGC") == "" { // the work comes in bursts, which by default double the heap
		debug.SetGCPercent(50)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	cmd, err := newRootCommand().ExecuteContextC(ctx)
	if err == nil {
		return
	}
	if errors.Is(err, errDiffers) {
		os.Exit(1)
	}
	fmt.Fprintln(os.Stderr, "tenantry:", err)
	if cmd.Name() == "diff" { // whose 1 is an answer
		os.Exit(2)
	}
	os.Exit(1)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "tenantry",
		Short: "Keep a set of objects in every tenant namespace",
		Example: `  tenantry demo                          # try it on a throwaway local cluster
  tenantry run --config tenantry.yaml    # provision your tenants
  tenantry diff --config tenantry.yaml   # see what a run would change
  tenantry explain team-a                # learn why one is stuck
  tenantry proxy --help                  # confine an unchanged controller to the tenants
  source <(tenantry completion bash)`,
		Version:       currentVersion().Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return errors.New(err.Error() + "; see " + cmd.CommandPath() + " --help")
	})
	root.AddCommand(newRunCommand(), newProxyCommand(), newCheckCommand(), newDiffCommand(), newStatusCommand(), newExplainCommand(),
		newApproveCommand(), newPauseCommand(), newResumeCommand(), newUninstallCommand(), newDemoCommand(), newVersionCommand())
	return root
}
