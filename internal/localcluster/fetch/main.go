// Command fetch gets the local cluster's binaries and prints their folder. Run it
// before the tests, so that their time limit does not have to cover a build of Kubernetes.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/tenantry/tenantry/internal/localcluster"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	dir, err := localcluster.Fetch(ctx, localcluster.Options{ControllerManager: true, Progress: os.Stderr})
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "fetch:", err)
		os.Exit(1)
	}
	fmt.Println(dir)
}
