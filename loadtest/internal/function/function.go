// Package function is a custom resource with the shape of Fission's Function.
package function

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// Kind is the name of the kind.
const Kind = "Function"

// Resource is where it is served.
var Resource = schema.GroupVersionResource{Group: "loadtest.tenantry.io", Version: "v1", Resource: "functions"}

// Every contender finds its kinds in client-go's scheme.
func init() {
	scheme.Scheme.AddKnownTypeWithName(Resource.GroupVersion().WithKind(Kind), &Function{})
	scheme.Scheme.AddKnownTypeWithName(Resource.GroupVersion().WithKind(Kind+"List"), &list{})
	metav1.AddToGroupVersion(scheme.Scheme, Resource.GroupVersion())
}

// A Function is code to run on request.
type Function struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              spec `json:"spec"`
}

type spec struct {
	Environment reference `json:"environment"`
	Package     struct {
		Ref          reference `json:"packageref"`
		FunctionName string    `json:"functionName"`
	} `json:"package"`
	Secrets        []reference                 `json:"secrets"`
	ConfigMaps     []reference                 `json:"configmaps"`
	Resources      corev1.ResourceRequirements `json:"resources"`
	InvokeStrategy struct {
		StrategyType      string
		ExecutionStrategy execution
	}
	FunctionTimeout int `json:"functionTimeout"`
	IdleTimeout     int `json:"idletimeout"`
	Concurrency     int `json:"concurrency"`
	RequestsPerPod  int `json:"requestsPerPod"`
}

type reference struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

type execution struct {
	ExecutorType                              string
	MinScale, MaxScale, SpecializationTimeout int
}

// New returns a Function with every field set.
func New(meta metav1.ObjectMeta) *Function {
	local := func(name string) reference { return reference{meta.Namespace, name} }
	s := spec{
		Environment: local("python"), Secrets: []reference{local("credentials")}, ConfigMaps: []reference{local("settings")},
		FunctionTimeout: 60, IdleTimeout: 120, Concurrency: 500, RequestsPerPod: 1,
	}
	s.Package.Ref, s.Package.FunctionName = local(meta.Name+"-package"), "main.handler"
	s.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi")}
	s.InvokeStrategy.StrategyType, s.InvokeStrategy.ExecutionStrategy = "execution", execution{"newdeploy", 1, 4, 120}
	return &Function{ObjectMeta: meta, Spec: s}
}

// DeepCopyObject makes it a runtime.Object.
func (f *Function) DeepCopyObject() runtime.Object {
	c := *f
	c.ObjectMeta, c.Spec.Resources = *f.DeepCopy(), *f.Spec.Resources.DeepCopy()
	c.Spec.Secrets, c.Spec.ConfigMaps = slices.Clone(f.Spec.Secrets), slices.Clone(f.Spec.ConfigMaps)
	return &c
}

type list struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Function `json:"items"`
}

func (l *list) DeepCopyObject() runtime.Object {
	c := &list{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		c.Items = append(c.Items, *l.Items[i].DeepCopyObject().(*Function))
	}
	return c
}

// NewClient returns a client that is set up as a generated one is.
func NewClient(config *rest.Config) (rest.Interface, error) {
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion, config.ContentType = "/apis", new(Resource.GroupVersion()), runtime.ContentTypeJSON
	config.NegotiatedSerializer = rest.CodecFactoryForGeneratedClient(scheme.Scheme, scheme.Codecs).WithoutConversion()
	return rest.RESTClientFor(config)
}
