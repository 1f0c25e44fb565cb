package tenantry_test

import (
	"context"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
)

// mgr stands for the Manager that the package's example makes and runs.
var mgr *tenantry.Manager

// These stand for the program's own work.
func openRoutes(context.Context, tenantry.Tenant) error                   { return nil }
func closeRoutes(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil }
func sweepRoutes(context.Context)                                         {}
func warmCache(context.Context, tenantry.Tenant) error                    { return nil }
func createBucket(context.Context, tenantry.Tenant) error                 { return nil }
func deleteBucket(context.Context, string) error                          { return nil }

// A tenant cannot work without its routes, but it can with a cold cache.
func ExampleDegraded() {
	err := mgr.Subscribe(tenantry.Subscriber{
		Name: "router",
		Add: func(ctx context.Context, t tenantry.Tenant) error {
			if err := openRoutes(ctx, t); err != nil {
				return err
			}
			return tenantry.Degraded(warmCache(ctx, t))
		},
		Resync: warmCache, // repeated until it succeeds
		Remove: closeRoutes,
	})
	if err != nil {
		log.Fatal(err)
	}
}

// The bucket may be an earlier process's, so it must go even if this one never tried Add.
func ExampleSubscriber_alwaysRemove() {
	err := mgr.Subscribe(tenantry.Subscriber{
		Name:         "buckets",
		AlwaysRemove: true,
		Add:          createBucket,
		Remove: func(ctx context.Context, t tenantry.Tenant, why tenantry.Reason) error {
			if why == tenantry.Moved || why == tenantry.Shutdown {
				return nil
			}
			return deleteBucket(ctx, t.Name)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
}

// Acquired must not block, so it only asks a goroutine to look for what the last owner left.
func ExampleSubscriber_acquired() {
	sweep := make(chan struct{}, 1)
	err := mgr.Subscribe(tenantry.Subscriber{
		Name: "router", Add: openRoutes, Remove: closeRoutes,
		Acquired: func(shard int) {
			log.Printf("took shard %d", shard)
			select {
			case sweep <- struct{}{}:
			default: // a sweep is already due
			}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mgr.Go(func(ctx context.Context) {
		for {
			select {
			case <-sweep:
				sweepRoutes(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
}

// State that is split by shard needs no lock over all tenants.
func ExampleTenant_shard() {
	joins := make([]atomic.Int64, mgr.Options().Shards)
	err := mgr.Subscribe(tenantry.Subscriber{
		Name: "counter",
		Add: func(_ context.Context, t tenantry.Tenant) error {
			joins[t.Shard].Add(1)
			return nil
		},
		Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil },
	})
	if err != nil {
		log.Fatal(err)
	}
}

// A change to a ConfigMap has the subscriber "router" look at that tenant again.
func ExampleManager_Resync() {
	settings, err := tenantry.Watch[*corev1.ConfigMap](mgr, tenantry.WatchOptions{LabelSelector: "app=router"})
	if err != nil {
		log.Fatal(err)
	}
	_, err = settings.Handle("settings", func(_ context.Context, e tenantry.Event[*corev1.ConfigMap]) error {
		mgr.Resync(e.Tenant.Name, "router")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleManager_Unsubscribe() {
	if err := mgr.Subscribe(tenantry.Subscriber{Name: "router", Add: openRoutes, Remove: closeRoutes}); err != nil {
		log.Fatal(err)
	}
	// Later, the feature is turned off. closeRoutes is called for each tenant, with Shutdown.
	if err := mgr.Unsubscribe("router"); err != nil {
		log.Fatal(err)
	}
}

func ExampleManager_Options() {
	mgr, err := tenantry.New(&rest.Config{}, tenantry.Options{Name: "router", Selector: "example.com/tenant=true"})
	if err != nil {
		log.Fatal(err)
	}
	o := mgr.Options()
	fmt.Println(o.Name, o.Shards, o.Resync)
	// Output: router 16 30m0s
}

// Work that belongs to no tenant, and that Run waits for.
func ExampleManager_Go() {
	mgr.Go(func(ctx context.Context) {
		ticker := time.NewTicker(time.Minute)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				log.Printf("serving %d tenants", len(mgr.Snapshot()))
			case <-ctx.Done():
				return
			}
		}
	})
}

// A view may lag by a moment, so ask the server before doing what cannot be undone.
func ExampleList() {
	deleteIfUnused := func(ctx context.Context, t tenantry.Tenant) error {
		pods, err := tenantry.List[*corev1.Pod](ctx, mgr, t.Name, tenantry.WatchOptions{LabelSelector: "uses=bucket"})
		if err != nil || len(pods) > 0 {
			return err
		}
		return deleteBucket(ctx, t.Name)
	}
	err := mgr.Subscribe(tenantry.Subscriber{
		Name: "reaper", Add: deleteIfUnused, Resync: deleteIfUnused,
		Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil },
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleManager_Resolve() {
	client, err := dynamic.NewForConfig(mgr.RESTConfig())
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	resource, _, err := mgr.Resolve(ctx, schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Site"})
	if err != nil {
		log.Fatal(err)
	}
	if err := client.Resource(resource).Namespace("team-a").Delete(ctx, "preview", metav1.DeleteOptions{}); err != nil {
		log.Fatal(err)
	}
}

// A slow outside system holds up only the tenants that wait for it.
func ExampleTenant_Yield() {
	waiting := make(chan struct{}, 100) // bounds the calls that run outside Workers
	err := mgr.Subscribe(tenantry.Subscriber{
		Name: "buckets", Remove: closeRoutes,
		Add: func(ctx context.Context, t tenantry.Tenant) error {
			select {
			case waiting <- struct{}{}:
				defer func() { <-waiting }()
				t.Yield()
			default:
			}
			return createBucket(ctx, t)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleManager_Tenants() {
	for _, name := range mgr.Tenants() {
		fmt.Println(name, "is active")
	}
}
