// Command operator is a kubebuilder-style operator whose namespaces follow a
// label. It keeps a ConfigMap for each page of each Site.
//
//	kubectl apply -f examples/operator/crd.yaml
//	go run ./examples/operator
//	kubectl label namespace team-a example.com/sites=true
//
// With --share and --lease-namespace, its replicas share the tenants. roles.yaml has the
// rights that it needs.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
)

const leaseName = "sites.examples.tenantry.io"

// settings are the operator's own flags.
type settings struct {
	selector      string
	share         bool // every replica reconciles its own tenants, and none stands by
	leaseDuration time.Duration
	workers       int

	// For "loadtest operator".
	stock bool
	meter *meter
}

func main() {
	var (
		options ctrl.Options
		s       settings
	)
	flag.StringVar(&s.selector, "selector", "example.com/sites=true", "label selector for tenant namespaces")
	flag.StringVar(&options.LeaderElectionNamespace, "lease-namespace", "", "elect a leader, or with --share spread the tenants, through Leases in this namespace")
	flag.BoolVar(&s.share, "share", false, "share the tenants between replicas")
	flag.DurationVar(&s.leaseDuration, "lease-duration", 15*time.Second, "with --share, how long a dead replica's tenants wait")
	flag.IntVar(&s.workers, "workers", 1, "concurrent reconciles")
	flag.StringVar(&options.Metrics.BindAddress, "metrics-address", "0", "address to serve metrics on; 0 for none")
	flag.BoolVar(&s.stock, "stock", false, "for comparison, use controller-runtime's own cache and queue")
	wait := flag.Duration("measure", 0, "for the load test: make each Reconcile wait this long, and report it")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if *wait > 0 {
		s.meter = &meter{wait: *wait, out: json.NewEncoder(os.Stdout)}
	}

	ctx := ctrl.SetupSignalHandler()
	mgr, err := newManager(ctx, ctrl.GetConfigOrDie(), s, options)
	if err == nil {
		err = mgr.Start(ctx)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "operator:", err)
		os.Exit(1)
	}
}

func newManager(ctx context.Context, config *rest.Config, s settings, options ctrl.Options) (ctrl.Manager, error) {
	options.Scheme = runtime.NewScheme()
	if err := clientgoscheme.AddToScheme(options.Scheme); err != nil {
		return nil, err
	}
	addSites(options.Scheme)
	options.Controller.MaxConcurrentReconciles = s.workers
	tenants := tenantry.Options{Name: "sites", Selector: s.selector}
	if s.share {
		tenants.Coordination = &tenantry.Coordination{Namespace: options.LeaderElectionNamespace, LeaseDuration: s.leaseDuration}
	} else {
		options.LeaderElection, options.LeaderElectionID = options.LeaderElectionNamespace != "", leaseName
	}
	if !s.stock {
		options.NewCache = ctrlcache.New(tenants)
	}

	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, err
	}
	reconciler := &siteReconciler{mgr.GetClient()}
	if err := reconciler.setUp(ctx, mgr, s); err != nil || s.stock {
		return mgr, err
	}
	return mgr, addAccounts(mgr)
}
