// Platform is a small function platform in the shape of Fission: a builder, an
// executor and a router, each a subscriber, over three custom resources.
//
//	kubectl apply -f examples/platform/crds.yaml
//	go run ./examples/platform
//	curl '127.0.0.1:8888/<tenant>/<path>?name=you'
//
// Tenants are the namespaces with the label platform.tenantry.io/tenant=true.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantry/tenantry"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8888", "the router's address")
	flag.Parse()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, config, "platform.tenantry.io/tenant=true", listener)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, config *rest.Config, selector string, listener net.Listener) error {
	defer listener.Close()
	mgr, err := tenantry.New(config, tenantry.Options{Name: "platform", Selector: selector})
	if err != nil {
		return err
	}
	if err := addBuilder(mgr); err != nil {
		return err
	}
	executor, err := newExecutor(mgr)
	if err != nil {
		return err
	}
	router, err := newRouter(mgr, executor)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: router, ReadHeaderTimeout: 10 * time.Second}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return errors.Join(mgr.Run(ctx), server.Close()) })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}

// watch may be called for one kind by several components: they share the watch.
func watch[T tenantry.Object](mgr *tenantry.Manager, kind string) (*tenantry.View[T], error) {
	return tenantry.Watch[T](mgr, tenantry.WatchOptions{GVK: groupVersion.WithKind(kind)})
}
