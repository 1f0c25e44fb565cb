package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenantry/tenantry/compat/ctrlcache"
)

// ownerField indexes ConfigMaps by the UID of the object that controls them.
const ownerField = ".metadata.controller"

// siteReconciler knows nothing of tenants.
type siteReconciler struct{ client.Client }

func (r *siteReconciler) setUp(ctx context.Context, mgr ctrl.Manager, s settings) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &corev1.ConfigMap{}, ownerField, func(o client.Object) []string {
		if owner := metav1.GetControllerOf(o); owner != nil {
			return []string{string(owner.UID)}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("cannot index ConfigMaps: %w", err)
	}
	sites := ctrl.NewControllerManagedBy(mgr).
		For(&Site{}).
		Owns(&corev1.ConfigMap{})
	var reconciler reconcile.Reconciler = r
	if s.meter != nil {
		s.meter.cache = mgr.GetCache()
		sites, reconciler = sites.WatchesRawSource(s.meter), s.meter.wrap(r)
	}
	if s.stock {
		return sites.Complete(reconciler)
	}
	return sites.
		WithOptions(ctrlcache.ControllerOptions(mgr)).
		Complete(ctrlcache.Bind(mgr, reconciler))
}

// Reconcile gives a Site one ConfigMap per page, and no others.
func (r *siteReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var site Site
	if err := r.Get(ctx, request.NamespacedName, &site); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if site.DeletionTimestamp != nil {
		return ctrl.Result{}, nil // the garbage collector is taking its pages
	}
	wanted := map[string]bool{}
	for page, text := range site.Spec.Pages {
		name := site.Name + "." + page
		wanted[name] = true
		if err := r.publish(ctx, &site, name, text); err != nil {
			return ctrl.Result{}, fmt.Errorf("cannot publish page %q: %w", page, err)
		}
	}
	if err := r.prune(ctx, &site, wanted); err != nil {
		return ctrl.Result{}, fmt.Errorf("cannot delete old pages: %w", err)
	}
	if site.Status.ObservedGeneration == site.Generation {
		return ctrl.Result{}, nil
	}
	patch := client.MergeFrom(site.deepCopy())
	site.Status.ObservedGeneration = site.Generation
	return ctrl.Result{}, r.Status().Patch(ctx, &site, patch)
}

func (r *siteReconciler) publish(ctx context.Context, site *Site, name, text string) error {
	page := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: site.Namespace, Name: name}}
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, page, func() error {
		page.Data = map[string]string{"text": text}
		return ctrl.SetControllerReference(site, page, r.Scheme())
	})
	return err
}

func (r *siteReconciler) prune(ctx context.Context, site *Site, wanted map[string]bool) error {
	var pages corev1.ConfigMapList
	if err := r.List(ctx, &pages, client.InNamespace(site.Namespace), client.MatchingFields{ownerField: string(site.UID)}); err != nil {
		return err
	}
	for _, page := range pages.Items {
		if wanted[page.Name] {
			continue
		}
		if err := r.Delete(ctx, &page, client.Preconditions{UID: &page.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}
