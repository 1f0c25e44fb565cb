package tenantry_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
)

func ExampleStanding() {
	switch s := mgr.Standing("team-a"); {
	case !s.Owned:
		log.Print("not this replica's to judge")
	case s.Selected:
		log.Print("a tenant of this replica")
	case s.Member:
		log.Print("still leaving")
	default:
		log.Print("not a tenant")
	}
}

// Find the buckets of namespaces that left while no process was running.
func ExampleManager_Standing() {
	for _, namespace := range []string{"team-a", "team-b"} { // those that have a bucket
		if s := mgr.Standing(namespace); s.Owned && !s.Selected && !s.Member {
			log.Printf("%s has left its bucket behind", namespace)
		}
	}
}

func ExampleManager_Selects() {
	mgr, err := tenantry.New(&rest.Config{}, tenantry.Options{Selector: "example.com/tenant=true"})
	if err != nil {
		log.Fatal(err)
	}
	labels := map[string]string{"example.com/tenant": "true"}
	fmt.Println(mgr.Selects("team-a", labels), mgr.Selects("team-a", nil), mgr.Selects("kube-system", labels))
	// Output: true false false
}

// Clean up after a namespace that is no tenant, while no other replica can take its shard.
func ExampleManager_Hold() {
	ctx, done, ok := mgr.Hold("team-a")
	if !ok {
		return // its shard's owner will do it
	}
	defer done()
	if s := mgr.Standing("team-a"); s.Selected || s.Member {
		return
	}
	if err := deleteBucket(ctx, "team-a"); err != nil {
		log.Print(err)
	}
}

// A process that was paused may have lost the shard, and not know yet.
func ExampleManager_Confirm() {
	err := mgr.Subscribe(tenantry.Subscriber{
		Name: "buckets",
		Add:  createBucket,
		Remove: func(ctx context.Context, t tenantry.Tenant, why tenantry.Reason) error {
			if why != tenantry.Deselected {
				return nil
			}
			if err := mgr.Confirm(ctx, t); err != nil {
				return err
			}
			return deleteBucket(ctx, t.Name)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
}
