package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// Findings are what a watch of its own has seen happen to the Pods.
type Findings struct {
	Restamped  int // changes of a stamp
	Regressed  int // those that lowered the epoch
	Lost       int // deletions of Pods that the callback keeps, or that have no stamp
	Trespassed int // stamps put on Pods that had none
	Discarded  int // deletions of Pods that the callback discards
	Lingering  int // such Pods that still exist
}

// An Audit follows every change of every Pod, and so need not trust the replicas' word.
type Audit struct {
	world           *World
	litter, markers int // they make names unique

	mu       sync.Mutex        // guards all below
	stamps   map[string]string // by namespace and name
	findings Findings
	err      error
}

// Audit starts an audit that lasts until Stop.
func (w *World) Audit(ctx context.Context) (*Audit, error) {
	client, err := metadata.NewForConfig(w.Cluster.AdminConfig())
	if err != nil {
		return nil, err
	}
	pods := client.Resource(corev1.SchemeGroupVersion.WithResource("pods"))
	list, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	a := &Audit{world: w, stamps: map[string]string{}}
	for i := range list.Items {
		a.see(watch.Added, &list.Items[i])
	}
	// An informer would hide a gap behind a relist. This watcher fails instead.
	watcher, err := watchtools.NewRetryWatcherWithContext(w.background, list.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: pods.Watch})
	if err != nil {
		return nil, err
	}
	w.running.Go(func() {
		for e := range watcher.ResultChan() {
			if pod, ok := e.Object.(*metav1.PartialObjectMetadata); ok {
				a.see(e.Type, pod)
			}
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.err = fmt.Errorf("the audit's watch on Pods has ended, after %d changes of a stamp", a.findings.Restamped)
	})
	return a, nil
}

func (a *Audit) see(change watch.EventType, pod *metav1.PartialObjectMetadata) {
	a.mu.Lock()
	defer a.mu.Unlock()
	key, stamp, fate, f := pod.Namespace+"/"+pod.Name, pod.Annotations[stampKey], pod.Labels[fateLabel], &a.findings
	switch before := a.stamps[key]; {
	case change == watch.Added && fate == fateDiscard:
		f.Lingering++
	case change == watch.Deleted && fate == fateDiscard:
		f.Lingering--
		f.Discarded++
	case change == watch.Deleted:
		f.Lost++
	case change == watch.Added || stamp == before:
	case fate == fateIgnore:
		f.Trespassed++
	default:
		f.Restamped++
		if epochOf(stamp) < epochOf(before) {
			f.Regressed++
		}
	}
	a.stamps[key] = stamp
}

// epochOf reads the documented format. Any other stamp counts as epoch 0.
func epochOf(stamp string) (epoch uint64) {
	_, _ = fmt.Sscanf(stamp, "epoch-%d.", &epoch)
	return epoch
}

// Litter gives a tenth of the steady tenants a Pod to discard and a Pod without a stamp.
func (a *Audit) Litter(ctx context.Context) error {
	w := a.world
	a.litter++
	for i := a.litter % 10; i < len(w.steady); i += 10 {
		for _, fate := range []string{fateDiscard, fateIgnore} {
			if err := w.createPod(ctx, w.steady[i], fmt.Sprint(fate, "-", a.litter), fate); err != nil {
				return err
			}
		}
	}
	return nil
}

// Findings returns what has been seen, once the audit has caught up with the server.
func (a *Audit) Findings(ctx context.Context) (findings Findings, err error) {
	a.markers++
	name := fmt.Sprint("marker-", a.markers)
	if err := a.world.createPod(ctx, home, name, fateIgnore); err != nil {
		return Findings{}, err
	}
	waited := Await(ctx, func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		findings, err = a.findings, a.err
		if _, seen := a.stamps[home+"/"+name]; !seen && err == nil {
			return errors.New("the audit's watch on Pods lags behind")
		}
		return nil
	})
	return findings, errors.Join(err, waited)
}
