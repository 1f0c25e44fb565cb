package provision_test

import (
	"context"
	"log"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/subscribers/provision"
)

func ExampleRegister() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := tenantry.New(config, tenantry.Options{Name: "accounts", Selector: "example.com/tenant=true"})
	if err != nil {
		log.Fatal(err)
	}
	account := &unstructured.Unstructured{}
	account.SetAPIVersion("v1")
	account.SetKind("ServiceAccount")
	account.SetName("runner")
	err = provision.Register(mgr, provision.Options{Objects: []*unstructured.Unstructured{account}})
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
