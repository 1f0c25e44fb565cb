package tenantry_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantry/tenantry"
)

func Example() {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := tenantry.New(config, tenantry.Options{Selector: "example.com/tenant=true"})
	if err != nil {
		log.Fatal(err)
	}
	pods, err := tenantry.Watch[*corev1.Pod](mgr, tenantry.WatchOptions{})
	if err != nil {
		log.Fatal(err)
	}
	err = mgr.Subscribe(tenantry.Subscriber{
		Name: "greeter",
		Add: func(_ context.Context, t tenantry.Tenant) error {
			list, err := pods.List(t.Name) // loaded before Add runs
			log.Printf("%s joined with %d pods", t.Name, len(list))
			return err
		},
		Remove: func(_ context.Context, t tenantry.Tenant, why tenantry.Reason) error {
			log.Printf("%s left: %s", t.Name, why)
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := mgr.Run(ctx); err != nil {
		log.Print(err)
	}
}
