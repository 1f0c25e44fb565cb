// Greeter prints what happens to its tenants and their ConfigMaps. docs/library/tutorial.md walks through it.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantry/tenantry"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	mgr, err := tenantry.New(config, tenantry.Options{Name: "greeter", Selector: "example.com/tenant=true", Conditions: true})
	if err != nil {
		return err
	}
	greetings, err := tenantry.Watch[*corev1.ConfigMap](mgr, tenantry.WatchOptions{LabelSelector: "app=greeter"})
	if err != nil {
		return err
	}
	err = mgr.Subscribe(tenantry.Subscriber{
		Name: "announcer",
		Add: func(_ context.Context, t tenantry.Tenant) error {
			list, err := greetings.List(t.Name)
			if err != nil {
				return err
			}
			fmt.Printf("%s joined, greetings: %d\n", t.Name, len(list))
			return nil
		},
		Remove: func(_ context.Context, t tenantry.Tenant, why tenantry.Reason) error {
			fmt.Printf("%s left: %s\n", t.Name, why)
			return nil
		},
	})
	if err != nil {
		return err
	}
	_, err = greetings.Handle("printer", func(_ context.Context, e tenantry.Event[*corev1.ConfigMap]) error {
		if e.Deleted {
			fmt.Printf("%s took back %s\n", e.Tenant.Name, e.Object.Name)
		} else {
			fmt.Printf("%s says %s\n", e.Tenant.Name, e.Object.Data["text"])
		}
		return nil
	})
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return mgr.Run(ctx)
}
