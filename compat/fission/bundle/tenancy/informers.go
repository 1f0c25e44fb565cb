package tenancy

import (
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	"github.com/fission/fission/pkg/generated/clientset/versioned"
	fissioninformers "github.com/fission/fission/pkg/generated/informers/externalversions"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	kubeinformers "k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantry/tenantry"
)

// All is the only key of the maps in which Fission kept an entry for each namespace.
const All = metav1.NamespaceAll

type source func() informer

// delivery says what a kind's handlers get besides the changes.
type delivery struct {
	deleteOnLeave bool
	resync        time.Duration
}

// informer fits a view's informer to Fission's handlers.
type informer struct {
	cache.SharedIndexInformer
	delivery
	release func() // called when Run ends, if set
}

func (i informer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	handler = copying{handler}
	if i.deleteOnLeave {
		handler = tenantry.DeleteOnLeave(handler)
	}
	return i.AddEventHandlerWithResyncPeriod(handler, i.resync)
}

func (i informer) Run(stop <-chan struct{}) {
	i.SharedIndexInformer.Run(stop)
	if i.release != nil {
		i.release()
	}
}

// copying protects the cache from those of Fission's handlers that change what they are given.
type copying struct{ cache.ResourceEventHandler }

func (h copying) OnAdd(object any, initial bool) {
	h.ResourceEventHandler.OnAdd(clone(object), initial)
}
func (h copying) OnUpdate(old, now any) { h.ResourceEventHandler.OnUpdate(clone(old), clone(now)) }

func clone(object any) any { return object.(runtime.Object).DeepCopyObject() }

// Informers returns one informer over all tenants. It panics for a kind that this
// service does not watch, as Fission does for a kind that it does not know.
func Informers(kind string) map[string]cache.SharedIndexInformer {
	source, watched := process.informers[kind]
	if !watched {
		panic("tenancy: this service does not watch " + kind)
	}
	return map[string]cache.SharedIndexInformer{All: source()}
}

// FissionFactories returns one factory, whose informers cover all tenants.
func FissionFactories(client versioned.Interface) map[string]fissioninformers.SharedInformerFactory {
	factory := fissioninformers.NewSharedInformerFactory(client, 0)
	for kind, object := range map[string]runtime.Object{
		fv1.FunctionResource: &fv1.Function{}, fv1.EnvironmentResource: &fv1.Environment{},
		fv1.MessageQueueResource: &fv1.MessageQueueTrigger{},
	} {
		if source, watched := process.informers[kind]; watched {
			factory.InformerFor(object, use[versioned.Interface](source()))
		}
	}
	return map[string]fissioninformers.SharedInformerFactory{All: factory}
}

// WorkloadFactories returns one factory, whose informers cover the executor's objects in all tenants.
func WorkloadFactories(client kubernetes.Interface) map[string]kubeinformers.SharedInformerFactory {
	factory := kubeinformers.NewSharedInformerFactory(client, 0)
	for kind, object := range map[string]runtime.Object{
		fv1.Pods: &corev1.Pod{}, fv1.ReplicaSets: &appsv1.ReplicaSet{},
		fv1.Deployments: &appsv1.Deployment{}, fv1.Services: &corev1.Service{},
	} {
		factory.InformerFor(object, use[kubernetes.Interface](process.informers[kind]()))
	}
	return map[string]kubeinformers.SharedInformerFactory{All: factory}
}

// ReadyPodFactory returns a factory for one pool's running Pods, which opens no watch.
// Run its Pod informer: that releases it in the end.
func ReadyPodFactory(client kubernetes.Interface, namespace string, selector *metav1.LabelSelector) (kubeinformers.SharedInformerFactory, error) {
	if _, err := process.pods.List(namespace); err != nil {
		return nil, err
	}
	view, err := process.pods.Narrow(labels.Set(selector.MatchLabels).String(), "status.phase=Running")
	if err != nil {
		return nil, err
	}
	factory := kubeinformers.NewSharedInformerFactory(client, 0)
	factory.InformerFor(&corev1.Pod{}, use[kubernetes.Interface](informer{SharedIndexInformer: view.InformerIn(namespace), release: view.Close}))
	return factory, nil
}

// PodEvents returns one informer over the tenants' Events of a reason.
func PodEvents(reason string) map[string]cache.SharedInformer {
	view, err := process.events.Narrow("", "reason="+reason)
	if err != nil {
		panic(err) // the reasons are constants
	}
	return map[string]cache.SharedInformer{All: view.Informer()}
}

// use makes a generated factory take an informer in place of the one it would build.
func use[Client any](i informer) func(Client, time.Duration) cache.SharedIndexInformer {
	return func(Client, time.Duration) cache.SharedIndexInformer { return i }
}
