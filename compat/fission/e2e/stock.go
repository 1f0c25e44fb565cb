package e2e

import (
	"context"
	"time"

	"github.com/fission/fission/pkg/executor/executortype/newdeploy"
	fissioninformers "github.com/fission/fission/pkg/generated/informers/externalversions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeinformers "k8s.io/client-go/informers"
)

// runStock wires the executor without Tenantry, for comparison, until ctx ends.
func runStock(ctx context.Context, c clients, instanceID string, namespaces []string) error {
	const resync = 30 * time.Minute
	ours := kubeinformers.WithTweakListOptions(func(o *metav1.ListOptions) { o.LabelSelector = workloadSelector })
	resources := map[string]fissioninformers.SharedInformerFactory{}
	workloads := map[string]kubeinformers.SharedInformerFactory{}
	for _, ns := range namespaces {
		resources[ns] = fissioninformers.NewSharedInformerFactoryWithOptions(c.fission, resync, fissioninformers.WithNamespace(ns))
		workloads[ns] = kubeinformers.NewSharedInformerFactoryWithOptions(c.kube, resync, kubeinformers.WithNamespace(ns), ours)
	}
	_, err := newdeploy.MakeNewDeploy(ctx, c.log, c.fission, c.kube, c.fetcher, instanceID, resources, workloads, nil)
	if err != nil {
		return err
	}
	for _, ns := range namespaces {
		resources[ns].Start(ctx.Done())
		workloads[ns].Start(ctx.Done())
	}
	<-ctx.Done()
	for _, ns := range namespaces {
		resources[ns].Shutdown()
		workloads[ns].Shutdown()
	}
	return nil
}
