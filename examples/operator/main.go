// Command operator is a kubebuilder-style operator whose namespaces follow a
// label. It keeps a ConfigMap for each page of each Site.
//
//	kubectl apply -f examples/operator/crd.yaml
//	go run ./examples/operator
//	kubectl label namespace team-a example.com/sites=true
//
// roles.yaml has the rights that it needs.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
)

const leaseName = "sites.examples.tenantry.io"

func main() {
	var options ctrl.Options
	selector := flag.String("selector", "example.com/sites=true", "label selector for tenant namespaces")
	flag.StringVar(&options.LeaderElectionNamespace, "lease-namespace", "", "elect a leader through a Lease in this namespace")
	flag.StringVar(&options.Metrics.BindAddress, "metrics-address", "0", "address to serve metrics on; 0 for none")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))

	ctx := ctrl.SetupSignalHandler()
	mgr, err := newManager(ctx, ctrl.GetConfigOrDie(), *selector, options)
	if err == nil {
		err = mgr.Start(ctx)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "operator:", err)
		os.Exit(1)
	}
}

func newManager(ctx context.Context, config *rest.Config, selector string, options ctrl.Options) (ctrl.Manager, error) {
	options.Scheme = runtime.NewScheme()
	if err := clientgoscheme.AddToScheme(options.Scheme); err != nil {
		return nil, err
	}
	addSites(options.Scheme)
	options.LeaderElection, options.LeaderElectionID = options.LeaderElectionNamespace != "", leaseName
	options.NewCache = ctrlcache.New(tenantry.Options{Name: "sites", Selector: selector})

	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, err
	}
	reconciler := &siteReconciler{mgr.GetClient()}
	if err := reconciler.setUp(ctx, mgr); err != nil {
		return nil, err
	}
	return mgr, addAccounts(mgr)
}
