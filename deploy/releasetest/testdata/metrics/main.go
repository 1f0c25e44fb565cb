// Command metrics prints the description of every metric that a manager, adoption and provisioning
// register. A scrape would leave out those that have no series yet. It must compile against the
// current release too.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/subscribers/adopt"
	"github.com/tenantry/tenantry/subscribers/provision"
)

type printer struct{ prometheus.Registerer }

func (printer) Register(c prometheus.Collector) error {
	descriptions := make(chan *prometheus.Desc)
	go func() {
		defer close(descriptions)
		c.Describe(descriptions)
	}()
	for description := range descriptions {
		fmt.Println(description)
	}
	return nil
}

func main() {
	// The manager never runs, so it makes no request.
	options := tenantry.Options{Name: "metrics", Namespaces: []string{"a"}, Registerer: printer{prometheus.NewRegistry()}}
	mgr, err := tenantry.New(&rest.Config{Host: "https://127.0.0.1"}, options)
	if err != nil {
		log.Fatal(err)
	}
	pods := adopt.For(func(context.Context, tenantry.Tenant, *corev1.Pod) (bool, error) { return true, nil })
	if _, err := adopt.Register(mgr, adopt.Options{Kinds: []adopt.Kind{pods}}); err != nil {
		log.Fatal(err)
	}
	if err := provision.Register(mgr, provision.Options{Namespace: "records"}); err != nil {
		log.Fatal(err)
	}
}
