package fleet

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/localcluster"
)

const (
	home        = "fleet-system" // holds the Leases
	tenantLabel = "loadtest.tenantry.io/tenant"
	tenthLabel  = "loadtest.tenantry.io/tenth"
	stampKey    = "loadtest.tenantry.io/stamp"

	restlessPrefix = "restless-" // of the tenants that come and go

	// fateLabel says what adoption should do with a Pod.
	fateLabel   = "loadtest.tenantry.io/fate"
	fateKeep    = "keep"
	fateDiscard = "discard"
	fateIgnore  = "ignore" // it has no stamp

	// churnEvery is the time between label changes. Five Pods change in each.
	churnEvery = 250 * time.Millisecond
)

// A Load says what the cluster holds, and how patient the replicas are.
type Load struct {
	Tenants      int // steady ones; a tenth as many more come and go
	Pods         int // stamped ones in each tenant
	Lease, Drain time.Duration
}

func (l Load) validate() error {
	switch {
	case l.Tenants < 20 || l.Tenants > 10_000:
		return fmt.Errorf("--tenants is %d; it must be from 20 to 10000", l.Tenants)
	case l.Pods < 1 || l.Pods > 100:
		return fmt.Errorf("--pods is %d; it must be from 1 to 100", l.Pods)
	case l.Lease < time.Second || l.Lease%time.Second != 0:
		return fmt.Errorf("--lease is %s; it must be whole seconds, 1 or more", l.Lease)
	case l.Drain <= 0:
		return fmt.Errorf("--drain is %s; it must be above 0", l.Drain)
	}
	return nil
}

func (l Load) tenth() int { return l.Tenants / 10 }

// A World is a cluster whose tenants are under churn until Stop.
type World struct {
	Load
	Cluster *localcluster.Cluster

	steady, restless []string
	flips            atomic.Int64
	background       context.Context // ends at Stop
	stop             context.CancelFunc
	running          sync.WaitGroup
}

// Start starts a cluster, fills it and starts the churn. opts.Progress must be set.
func Start(ctx context.Context, load Load, opts localcluster.Options) (*World, error) {
	if err := load.validate(); err != nil {
		return nil, err
	}
	fmt.Fprintln(opts.Progress, "Starting the local cluster")
	cluster, err := localcluster.Start(ctx, opts)
	if err != nil {
		return nil, err
	}
	w := &World{Load: load, Cluster: cluster}
	w.background, w.stop = context.WithCancel(ctx)
	fmt.Fprintf(opts.Progress, "Creating %d tenants with %d Pods in each\n", load.Tenants+load.tenth(), load.Pods)
	if err := w.populate(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot create the load: %w", err), w.Stop())
	}
	w.running.Go(func() { w.churn(w.background) })
	return w, nil
}

// Stop ends the churn, the replicas and the cluster.
func (w *World) Stop() error {
	w.stop()
	defer w.running.Wait()
	return w.Cluster.Stop()
}

// Flips returns how many times a tenant has joined or left.
func (w *World) Flips() int { return int(w.flips.Load()) }

func (w *World) populate(ctx context.Context) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(16)
	workers.Go(func() error { return w.createNamespace(ctx, home, nil, 0) })
	for i := range w.Tenants + w.tenth() {
		name, labels := fmt.Sprintf("tenant-%04d", i), map[string]string{tenantLabel: "true"}
		if i < w.Tenants {
			w.steady = append(w.steady, name)
		} else {
			name = restlessPrefix + name
			w.restless = append(w.restless, name)
		}
		if i < w.tenth() {
			labels[tenthLabel] = "true"
		}
		workers.Go(func() error { return w.createNamespace(ctx, name, labels, w.Pods) })
	}
	return workers.Wait()
}

func (w *World) createNamespace(ctx context.Context, name string, labels map[string]string, pods int) error {
	ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	_, err := w.Cluster.Admin().CoreV1().Namespaces().Create(ctx, ns, metav1.CreateOptions{})
	for i := 0; i < pods && err == nil; i++ {
		err = w.createPod(ctx, name, podName(i), fateKeep)
	}
	return err
}

func podName(index int) string { return fmt.Sprint("warm-", index) }

func (w *World) createPod(ctx context.Context, namespace, name, fate string) error {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{fateLabel: fate}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "runtime", Image: "example.com/runtime:v1"}}},
	}
	if fate != fateIgnore {
		pod.Annotations = map[string]string{stampKey: "an-earlier-instance"}
	}
	_, err := w.Cluster.Admin().CoreV1().Pods(namespace).Create(ctx, pod, metav1.CreateOptions{})
	return err
}

func (w *World) label(ctx context.Context, namespace string, tenant bool) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"%t"}}}`, tenantLabel, tenant)
	_, err := w.Cluster.Admin().CoreV1().Namespaces().Patch(ctx, namespace, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// churn rides out errors, since a scenario may take the server away. Flips shows that it ran.
func (w *World) churn(ctx context.Context) {
	away := map[string]bool{}
	for turn := 0; dispatch.Sleep(ctx, churnEvery); turn++ {
		if name := w.restless[rand.N(len(w.restless))]; w.label(ctx, name, away[name]) == nil {
			away[name] = !away[name]
			w.flips.Add(1)
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"loadtest.tenantry.io/turn":"%d"}}}`, turn)
		for range 5 {
			pods := w.Cluster.Admin().CoreV1().Pods(w.steady[rand.N(len(w.steady))])
			_, _ = pods.Patch(ctx, podName(rand.N(w.Pods)), types.MergePatchType, patch, metav1.PatchOptions{})
		}
	}
}
