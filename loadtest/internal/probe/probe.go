// Package probe marks objects, so that a scenario can tell when a change reaches a
// contender's handler, and can say how that handler is to behave.
package probe

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

const annotation = "loadtest.tenantry.io/probe"

// A Mark is what a change tells the handler.
type Mark struct {
	Sent  time.Time     // just before the write; every process reads the same clock
	Work  time.Duration `json:",omitzero"` // how long the handler takes
	Block bool          `json:",omitzero"` // the handler waits until it is released
}

// Read returns an object's mark, if it has one.
func Read(object metav1.Object) (mark Mark, ok bool) {
	text, ok := object.GetAnnotations()[annotation]
	if !ok {
		return Mark{}, false
	}
	err := json.Unmarshal([]byte(text), &mark)
	return mark, err == nil
}

// An Arrival is the start of a handler's call for a marked object.
type Arrival struct {
	UID      types.UID
	Sent, At time.Time
}

// A Target is an object to mark.
type Target struct {
	Resource        schema.GroupVersionResource
	Namespace, Name string
	UID             types.UID
}

// Two of the resources that every contender watches.
var (
	Pods       = corev1.SchemeGroupVersion.WithResource("pods")
	ConfigMaps = corev1.SchemeGroupVersion.WithResource("configmaps")
)

// BuiltIn is all of them.
var BuiltIn = []schema.GroupVersionResource{
	Pods,
	appsv1.SchemeGroupVersion.WithResource("deployments"),
	corev1.SchemeGroupVersion.WithResource("services"),
	ConfigMaps,
	corev1.SchemeGroupVersion.WithResource("secrets"),
}

// A Writer marks objects.
type Writer struct{ client metadata.Interface }

// NewWriter returns a writer that acts as config's user.
func NewWriter(config *rest.Config) (*Writer, error) {
	client, err := metadata.NewForConfig(config)
	return &Writer{client}, err
}

// OnePerKind picks, in each of the namespaces, one object of each resource that it holds.
func (w *Writer) OnePerKind(ctx context.Context, namespaces []string, resources ...schema.GroupVersionResource) ([]Target, error) {
	var targets []Target
	for _, resource := range resources {
		list, err := w.client.Resource(resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		lacking := sets.New(namespaces...)
		for _, object := range list.Items {
			if lacking.Has(object.Namespace) {
				lacking.Delete(object.Namespace)
				targets = append(targets, Target{resource, object.Namespace, object.Name, object.UID})
			}
		}
	}
	if len(targets) == 0 {
		return nil, fmt.Errorf("the %d tenants hold nothing to change; --objects must be 1 or more", len(namespaces))
	}
	return targets, nil
}

// Write stamps mark with the time, which it returns, and puts it on an object.
func (w *Writer) Write(ctx context.Context, target Target, mark Mark) (time.Time, error) {
	mark.Sent = time.Now().Round(0)
	text, err := json.Marshal(mark)
	if err != nil {
		return time.Time{}, err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, annotation, text)
	_, err = w.client.Resource(target.Resource).Namespace(target.Namespace).Patch(ctx, target.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return time.Time{}, fmt.Errorf("cannot mark %s %s/%s: %w", target.Resource.Resource, target.Namespace, target.Name, err)
	}
	return mark.Sent, nil
}

// WriteAll marks every target, several at a time.
func (w *Writer) WriteAll(ctx context.Context, targets []Target) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(16)
	for _, target := range targets {
		workers.Go(func() error {
			_, err := w.Write(ctx, target, Mark{})
			return err
		})
	}
	return workers.Wait()
}
