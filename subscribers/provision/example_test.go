package provision_test

import (
	"context"
	"fmt"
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

func ExamplePreview() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	account := &unstructured.Unstructured{}
	account.SetAPIVersion("v1")
	account.SetKind("ServiceAccount")
	account.SetName("runner")
	manager := tenantry.Options{Name: "accounts", Selector: "example.com/tenant=true"}
	report, err := provision.Preview(context.Background(), config, manager, provision.Options{Objects: []*unstructured.Unstructured{account}})
	if err != nil {
		log.Fatal(err)
	}
	for _, change := range report.Changes {
		fmt.Println(change.Op, change.Kind, change.Name, "in", change.Namespace, "since", change.Reason)
	}
}

func ExampleUninstall() {
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	// The record says which kinds the install has provisioned.
	manager := tenantry.Options{Name: "accounts", Selector: "example.com/tenant=true"}
	const deleteObjects = false
	report, err := provision.Uninstall(context.Background(), config, manager, provision.Options{Namespace: "platform"}, deleteObjects)
	if err != nil {
		log.Fatal(err)
	}
	for _, problem := range report.Problems {
		fmt.Println(problem.Namespace, problem.Message)
	}
}
