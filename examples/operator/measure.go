package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry/compat/ctrlcache"
)

// A meter lets "loadtest operator" watch and load the operator. It is no part of a real one.
// It takes orders on the standard input, and writes each Reconcile's span to the standard output.
type meter struct {
	wait   time.Duration // stands in for a slow outside system
	cache  client.Reader
	repeat atomic.Pointer[string]

	mu  sync.Mutex // guards out
	out *json.Encoder
}

type order struct {
	Repeat   string // the Sites of this name are reconciled again and again
	Flood    string // this tenant gets Requests requests at once
	Requests int
}

type span struct {
	Namespace, Name string
	From, To        time.Time
	Cached          *int `json:",omitempty"` // in the answer to an order
}

func (m *meter) emit(s span) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = m.out.Encode(s) // nobody is left to tell
}

func (m *meter) wrap(r reconcile.Reconciler) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
		from := time.Now()
		defer func() { m.emit(span{Namespace: request.Namespace, Name: request.Name, From: from, To: time.Now()}) }()
		time.Sleep(m.wait) // a call that cannot be cancelled, which a hand-over must wait for
		result, err := r.Reconcile(ctx, request)
		if name := m.repeat.Load(); name != nil && *name == request.Name {
			result.RequeueAfter = time.Millisecond
		}
		return result, err
	})
}

// Start makes the meter a source of requests.
func (m *meter) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	go func() {
		for orders := json.NewDecoder(os.Stdin); ; {
			var o order
			if orders.Decode(&o) != nil {
				return
			}
			if err := m.obey(ctx, o, queue); err != nil {
				ctrl.Log.Error(err, "Cannot carry out an order")
			}
		}
	}()
	return nil
}

func (m *meter) obey(ctx context.Context, o order, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	var sites SiteList
	var pages corev1.ConfigMapList
	for _, list := range []client.ObjectList{&sites, &pages} {
		if err := m.cache.List(ctx, list, ctrlcache.ThisReplica); err != nil {
			return err
		}
	}
	m.repeat.Store(&o.Repeat)
	for i := range sites.Items {
		if site := &sites.Items[i]; site.Name == o.Repeat {
			queue.Add(ctrl.Request{NamespacedName: client.ObjectKeyFromObject(site)})
		}
	}
	for i := range o.Requests {
		queue.Add(ctrl.Request{NamespacedName: client.ObjectKey{Namespace: o.Flood, Name: fmt.Sprint("flood-", i)}})
	}
	m.emit(span{Cached: new(len(sites.Items) + len(pages.Items))})
	return nil
}
