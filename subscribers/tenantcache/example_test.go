package tenantcache_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/subscribers/tenantcache"
)

// A router remembers where each tenant's services are.
func Example() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	manager, err := tenantry.New(config, tenantry.Options{Selector: "example.com/tenant=true", Resync: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	cache, err := tenantcache.New(manager, tenantcache.Options[string, []string]{MaxIdle: 10 * time.Minute})
	if err != nil {
		log.Fatal(err)
	}

	http.HandleFunc("/{namespace}/{service}", func(w http.ResponseWriter, r *http.Request) {
		namespace, service := r.PathValue("namespace"), r.PathValue("service")
		entries, err := cache.For(namespace)
		if err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		}
		addresses, ok := entries.Get(service)
		if !ok {
			addresses, err = net.DefaultResolver.LookupHost(r.Context(), service+"."+namespace+".svc")
			if err == nil {
				// Refused if the tenant left during the look-up, even if it is back by now.
				err = entries.Put(service, addresses)
			}
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, addresses)
	})
	go func() { log.Fatal(http.ListenAndServe("127.0.0.1:8080", nil)) }()

	if err := manager.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
