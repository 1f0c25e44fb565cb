// Package tenancy is what the patched Fission calls in place of its own namespace layer.
// Like that layer it is global: a process is one component, and calls [Setup] once.
//
// It imports only parts of Fission that the patches leave alone.
package tenancy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/go-logr/zapr"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/fission"
)

// The components that do more than watch one kind, by Fission's service names.
const (
	executor = "Fission-Executor"
	router   = "Fission-Router"
	builder  = "Fission-BuilderMgr"
)

// patience bounds a wait for tenants. It is under the 35 s after which the chart probes liveness.
const patience = 20 * time.Second

// process is this process's component. Setup writes it before Fission starts any goroutine that reads it.
var process *component

type component struct {
	ctx      context.Context
	log      *zap.Logger
	manager  *tenantry.Manager
	resolver *fission.NamespaceResolver
	start    func() // runs the manager, once
	gated    bool   // the router serves only what the executor does

	views
	members
}

// Host is what Fission's main lends to this package.
type Host struct {
	Config  func() (*rest.Config, error)
	Log     *zap.Logger
	Metrics prometheus.Registerer
	// Go starts a goroutine that main waits for.
	Go func(context.Context, func(context.Context))
}

// Setup makes the named service follow the tenants until ctx ends. It does nothing for
// a service that watches no namespace, or that keeps Fission's fixed list.
func Setup(ctx context.Context, service string, host Host) error {
	watch, follows := watches[service]
	if !follows {
		return nil
	}
	restConfig, err := host.Config()
	if err != nil {
		return err
	}
	config, err := configure(service, host)
	if err != nil {
		return err
	}
	namespaces, err := fission.NewNamespaceManager(restConfig, config)
	if err != nil {
		return err
	}
	c := &component{ctx: ctx, log: host.Log, manager: namespaces.Manager(), resolver: namespaces.Resolver()}
	c.informers, c.serving = map[string]source{}, map[string]membership{}
	c.start = sync.OnceFunc(func() { host.Go(ctx, c.run) })
	if err := watch(c); err != nil {
		return err
	}
	if err := c.subscribe(service); err != nil {
		return err
	}
	process = c
	if service != executor && service != router {
		c.start()
	}
	return nil
}

// Enabled reports whether this process follows the tenants.
func Enabled() bool { return process != nil }

// Start lets tenants join the router or the executor, which call it once their hooks are
// in place. It waits a while for the first ones, so that a new replica is not ready too soon.
func Start(ctx context.Context) {
	process.start()
	select {
	case <-process.manager.Ready():
	case <-ctx.Done():
	case <-time.After(patience):
	}
}

func (c *component) run(ctx context.Context) {
	err := c.manager.Run(ctx)
	switch {
	case err == nil:
	case ctx.Err() == nil:
		c.log.Fatal("cannot follow the tenants; are the rights of rights.yaml in place?", zap.Error(err))
	default:
		c.log.Error("tenants did not stop in time", zap.Error(err))
	}
}

func configure(service string, host Host) (fission.Config, error) {
	config, err := fission.ConfigFromEnv()
	if err != nil {
		return config, err
	}
	config.Name = strings.ToLower(service)
	config.Logger, config.Registerer = zapr.NewLogger(host.Log.Named("tenantry")), host.Metrics
	// The executor's caches cannot be split over replicas, since the router knows one address.
	config.Shards, config.Workers = 1, 16
	config.AdoptExistingResources = false // registerAdoption does it, whatever the variable says
	config.Scheme = runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(config.Scheme), fv1.AddToScheme(config.Scheme)); err != nil {
		return config, err
	}
	if service != executor {
		return config, nil
	}
	home, err := ownNamespace()
	config.Coordination = &tenantry.Coordination{Namespace: home, LeaseDuration: 30 * time.Second}
	config.Conditions, config.Accounts = true, &fission.Accounts{}
	return config, err
}

func ownNamespace() (string, error) {
	if name := os.Getenv("POD_NAMESPACE"); name != "" {
		return name, nil
	}
	name, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	if err != nil {
		return "", fmt.Errorf("the executor needs a namespace for its Leases; outside a Pod, set POD_NAMESPACE: %w", err)
	}
	return strings.TrimSpace(string(name)), nil
}

func boolEnv(name string) (bool, error) {
	text := strings.TrimSpace(os.Getenv(name))
	if text == "" {
		return false, nil
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("%s is %.40q; use true or false", name, text)
	}
	return value, nil
}
