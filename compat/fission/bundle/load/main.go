// Command load runs stock Fission in static and in dynamic mode, and our bundle, on one
// local cluster, in turn, and compares them. It exits with 1 if a target is missed or a
// figure cannot be taken.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	var s scenario
	flag.StringVar(&s.ours, "ours", "", "the bundle on Tenantry")
	flag.StringVar(&s.stock, "stock", "", "the stock bundle")
	flag.IntVar(&s.tenants, "tenants", 100, "the number of tenants, from 1 to 1000")
	flag.IntVar(&s.functions, "functions", 0, "the Functions, each with a Package and a route, in every tenant and in as many other namespaces; at most 100")
	flag.IntVar(&s.churn, "churn", 200, "the number of joins and leaves, at most 2000; 0 leaves that part out")
	flag.DurationVar(&s.idle, "idle", time.Minute, "how long idle requests are counted, from 10s to 5m")
	flag.Parse()
	if s.ours == "" || s.stock == "" || s.tenants < 1 || s.tenants > 1000 || s.churn < 0 || s.churn > 2000 || s.functions < 0 || s.functions > 100 ||
		s.idle < 10*time.Second || s.idle > 5*time.Minute {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(s); err != nil {
		fmt.Fprintln(os.Stderr, "load:", err)
		os.Exit(1)
	}
}

func run(s scenario) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	r, err := s.run(ctx)
	if err != nil {
		return err
	}
	r.print(os.Stdout)
	return errors.Join(r.misses()...)
}
