package tenancy

import (
	"errors"
	"time"

	fv1 "github.com/fission/fission/pkg/apis/core/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry"
)

// views holds one watch for each kind. It does not change after Setup.
type views struct {
	informers map[string]source // by Fission's name for the kind

	functions    *tenantry.View[*fv1.Function]
	environments *tenantry.View[*fv1.Environment]
	pods         *tenantry.View[*corev1.Pod]
	deployments  *tenantry.View[*appsv1.Deployment]
	events       *tenantry.View[*corev1.Event]
}

// watches opens the views of each service that follows the tenants.
var watches = map[string]func(*component) error{
	executor:                      watchExecutor,
	router:                        watchRouter,
	builder:                       watchBuilder,
	"Fission-Timer":               watchTriggers[*fv1.TimeTrigger](fv1.TimeTriggerResource),
	"Fission-KubeWatcher":         watchTriggers[*fv1.KubernetesWatchTrigger](fv1.KubernetesWatchResource),
	"Fission-MessageQueueTrigger": watchTriggers[*fv1.MessageQueueTrigger](fv1.MessageQueueResource),
	"Fission-Keda-MQTrigger":      watchTriggers[*fv1.MessageQueueTrigger](fv1.MessageQueueResource),
	"Fission-CanaryConfig":        watchTriggers[*fv1.CanaryConfig](fv1.CanaryConfigResource),
}

// podEvents covers both reasons that Fission waits for. A field selector has no "or", so it
// leaves out the ones that every Pod has.
const podEvents = "involvedObject.kind=Pod,type=Normal," +
	"reason!=Scheduled,reason!=Pulling,reason!=Pulled,reason!=Created,reason!=Started,reason!=Killing"

func watchExecutor(c *component) error {
	workloads := tenantry.WatchOptions{LabelSelector: fv1.EXECUTOR_TYPE}
	pools := tenantry.WatchOptions{LabelSelector: fv1.EXECUTOR_TYPE + "=" + string(fv1.ExecutorTypePoolmgr)}
	versionsOnly := tenantry.WatchOptions{Transform: dropData}
	var errs [9]error
	c.functions, errs[0] = watch[*fv1.Function](c, fv1.FunctionResource, tenantry.WatchOptions{}, delivery{})
	c.environments, errs[1] = watch[*fv1.Environment](c, fv1.EnvironmentResource, tenantry.WatchOptions{}, delivery{})
	c.pods, errs[2] = watch[*corev1.Pod](c, fv1.Pods, pools, delivery{})
	_, errs[3] = watch[*appsv1.ReplicaSet](c, fv1.ReplicaSets, pools, delivery{})
	c.deployments, errs[4] = watch[*appsv1.Deployment](c, fv1.Deployments, workloads, delivery{})
	_, errs[5] = watch[*corev1.Service](c, fv1.Services, workloads, delivery{})
	_, errs[6] = watch[*corev1.ConfigMap](c, fv1.ConfigMaps, versionsOnly, delivery{})
	_, errs[7] = watch[*corev1.Secret](c, fv1.Secrets, versionsOnly, delivery{})
	c.events, errs[8] = tenantry.Watch[*corev1.Event](c.manager, tenantry.WatchOptions{FieldSelector: podEvents})
	return errors.Join(errs[:]...)
}

// dropData leaves what the executor reads of a ConfigMap or Secret: its name and version.
func dropData(object tenantry.Object) error {
	object.SetAnnotations(nil) // kubectl keeps a copy of the data there
	switch o := object.(type) {
	case *corev1.ConfigMap:
		o.Data, o.BinaryData = nil, nil
	case *corev1.Secret:
		o.Data = nil
	}
	return nil
}

func watchRouter(c *component) error {
	_, triggers := watch[*fv1.HTTPTrigger](c, fv1.HttpTriggerResource, tenantry.WatchOptions{}, delivery{})
	_, functions := watch[*fv1.Function](c, fv1.FunctionResource, tenantry.WatchOptions{}, delivery{})
	return errors.Join(triggers, functions)
}

// watchBuilder replays its caches often, since that is how a failed step gets another try.
func watchBuilder(c *component) error {
	var errs [3]error
	_, errs[0] = watch[*fv1.Environment](c, fv1.EnvironmentResource, tenantry.WatchOptions{}, delivery{resync: 10 * time.Second})
	_, errs[1] = watch[*fv1.Package](c, fv1.PackagesResource, tenantry.WatchOptions{}, delivery{resync: time.Minute})
	c.pods, errs[2] = watch[*corev1.Pod](c, fv1.Pods, tenantry.WatchOptions{LabelSelector: "owner=buildermgr"}, delivery{})
	return errors.Join(errs[:]...)
}

// watchTriggers is for the services whose delete handlers only stop something in the process.
func watchTriggers[T tenantry.Object](kind string) func(*component) error {
	return func(c *component) error {
		_, err := watch[T](c, kind, tenantry.WatchOptions{}, delivery{deleteOnLeave: true})
		return err
	}
}

func watch[T tenantry.Object](c *component, kind string, options tenantry.WatchOptions, d delivery) (*tenantry.View[T], error) {
	view, err := tenantry.Watch[T](c.manager, options)
	if err == nil {
		c.informers[kind] = func() informer { return informer{SharedIndexInformer: view.Informer(), delivery: d} }
	}
	return view, err
}
