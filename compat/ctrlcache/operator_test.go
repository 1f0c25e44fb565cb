package ctrlcache_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
)

// operatorVariable makes the test's program the operator below, so that it can be sent signals.
const operatorVariable = "CTRLCACHE_TEST_OPERATOR"

const (
	worldLabel = "example.com/world"
	guard      = "example.com/guard"
	account    = "consumer"
)

// An operator looks across namespaces in each way that real ones do.
//
//   - Each IngressClass owns a ConfigMap in every tenant, and is not deleted while an account names it.
//   - Each account has a finalizer, and shows the value of a Secret in the hub, which is another tenant.
//   - It also shows a ticket from outside the cluster, of whose changes one replica hears on its standard input.
type operator struct {
	Stock                                    bool
	Kubeconfig, Selector, Home, Hub, Tickets string

	client.Client `json:"-"`
}

func runOperator(settings string) {
	var o operator
	err := json.Unmarshal([]byte(settings), &o)
	if err == nil {
		err = o.run()
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func (o *operator) run() error {
	ctx := ctrl.SetupSignalHandler()
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	config, err := clientcmd.BuildConfigFromFlags("", o.Kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	options := ctrl.Options{Cache: cache.Options{
		DefaultLabelSelector: labels.SelectorFromSet(labels.Set{worldLabel: o.Home}),
		ByObject:             map[client.Object]cache.ByObject{&corev1.Namespace{}: {Label: labels.Everything()}},
	}}
	options.Metrics.BindAddress = "0"
	if !o.Stock {
		options.NewCache = ctrlcache.New(tenantry.Options{Selector: o.Selector, Shards: 6, Coordination: &tenantry.Coordination{Namespace: o.Home, LeaseDuration: 4 * time.Second}})
	}
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return err
	}
	o.Client = mgr.GetClient()
	if err := o.setUp(ctx, mgr); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func (o *operator) setUp(ctx context.Context, mgr ctrl.Manager) error {
	complete := func(b *builder.Builder, r reconcile.Func, options ...ctrlcache.BindOption) error {
		if o.Stock {
			return b.Complete(r)
		}
		return b.WithOptions(ctrlcache.ControllerOptions(mgr)).Complete(ctrlcache.Bind(mgr, r, options...))
	}
	index := func(key string) error {
		return mgr.GetFieldIndexer().IndexField(ctx, &corev1.ServiceAccount{}, key, func(a client.Object) []string { return []string{a.GetAnnotations()[key]} })
	}
	outside := make(chan event.GenericEvent)
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			outside <- event.GenericEvent{Object: &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: lines.Text(), Name: account}}}
		}
	}()
	toClasses := handler.EnqueueRequestsFromMapFunc(o.allClasses)
	classes := ctrl.NewControllerManagedBy(mgr).For(&networkingv1.IngressClass{}).Owns(&corev1.ConfigMap{}).
		Watches(&corev1.Namespace{}, toClasses).Watches(&corev1.ServiceAccount{}, toClasses)
	accounts := ctrl.NewControllerManagedBy(mgr).For(&corev1.ServiceAccount{}).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(o.consumersOf)).
		WatchesRawSource(source.Channel(outside, &handler.EnqueueRequestForObject{}))
	if o.Stock { // which has no last call, and no event for a tenant's joining
		accounts.Watches(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, ns client.Object) []ctrl.Request {
			return []ctrl.Request{requestFor(ns.GetName(), account)}
		}))
	}
	return errors.Join(index("secret"), index("class"), complete(classes, o.reconcileClass),
		complete(accounts, o.reconcileAccount, ctrlcache.LastCall(&corev1.ServiceAccount{}, o.release)))
}

func (o *operator) allClasses(ctx context.Context, _ client.Object) (requests []ctrl.Request) {
	var classes networkingv1.IngressClassList
	if err := o.List(ctx, &classes); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
	for _, class := range classes.Items {
		requests = append(requests, requestFor("", class.Name))
	}
	return requests
}

func (o *operator) consumersOf(ctx context.Context, secret client.Object) (requests []ctrl.Request) {
	var accounts corev1.ServiceAccountList
	if err := o.List(ctx, &accounts, client.MatchingFields{"secret": secret.GetName()}); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
	for _, a := range accounts.Items {
		requests = append(requests, requestFor(a.Namespace, a.Name))
	}
	return requests
}

func (o *operator) tenants(ctx context.Context) (map[string]bool, error) {
	var namespaces corev1.NamespaceList
	selector, err := labels.Parse(o.Selector)
	if err == nil {
		err = o.List(ctx, &namespaces, client.MatchingLabelsSelector{Selector: selector})
	}
	names := map[string]bool{}
	for _, namespace := range namespaces.Items {
		names[namespace.Name] = true
	}
	return names, err
}

func (o *operator) reconcileClass(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var class networkingv1.IngressClass
	if err := o.Get(ctx, request.NamespacedName, &class); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if class.DeletionTimestamp != nil {
		var users corev1.ServiceAccountList
		if err := o.List(ctx, &users, client.MatchingFields{"class": class.Name}); err != nil || len(users.Items) > 0 {
			return ctrl.Result{}, err
		}
		controllerutil.RemoveFinalizer(&class, guard)
		return ctrl.Result{}, o.Update(ctx, &class)
	}
	tenants, err := o.tenants(ctx)
	for tenant := range tenants {
		page := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: tenant, Name: class.Name}}
		_, failed := ctrl.CreateOrUpdate(ctx, o, page, func() error {
			page.Labels, page.Data = class.Labels, map[string]string{"value": class.Annotations["value"]}
			return ctrl.SetControllerReference(&class, page, o.Scheme(), controllerutil.WithBlockOwnerDeletion(false))
		})
		err = errors.Join(err, failed)
	}
	return ctrl.Result{}, err
}

func (o *operator) reconcileAccount(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var a corev1.ServiceAccount
	if err := o.Get(ctx, request.NamespacedName, &a); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	tenants, err := o.tenants(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}
	if !tenants[a.Namespace] {
		if !o.Stock { // the watch on Namespaces is behind the one that finds tenants
			return ctrl.Result{RequeueAfter: 100 * time.Millisecond}, nil
		}
		return ctrl.Result{}, o.release(ctx, &a)
	}
	var secret corev1.Secret
	if err := o.Get(ctx, client.ObjectKey{Namespace: o.Hub, Name: a.Annotations["secret"]}, &secret); err != nil {
		return ctrl.Result{}, err
	}
	ticket, err := os.ReadFile(filepath.Join(o.Tickets, a.Namespace))
	if err != nil {
		return ctrl.Result{}, err
	}
	controllerutil.AddFinalizer(&a, guard)
	a.Annotations["value"], a.Annotations["ticket"] = string(secret.Data["value"]), string(ticket)
	return ctrl.Result{}, o.Update(ctx, &a)
}

func (o *operator) release(ctx context.Context, a *corev1.ServiceAccount) error {
	controllerutil.RemoveFinalizer(a, guard)
	delete(a.Annotations, "value")
	delete(a.Annotations, "ticket")
	return o.Update(ctx, a)
}
