package bench_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/bench"
	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestMain(m *testing.M) {
	// The audited design's informers log each watch that a leave cancels, in the middle of the results.
	klog.SetLogger(logr.Discard())
	leaktest.Main(m)
}

func ExampleAPI() {
	api := bench.NewAPI()
	err := api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team-a", Labels: map[string]string{"tenant": "true"}}})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := tenantry.New(api.Config(), tenantry.Options{Selector: "tenant=true"})
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-mgr.Ready()
		fmt.Println("active:", mgr.Active("team-a"))
		cancel()
	}()
	fmt.Println("error:", mgr.Run(ctx))
	// Output:
	// active: true
	// error: <nil>
}

func TestAClientsetWritesToTheAPI(t *testing.T) {
	api := bench.NewAPI(bench.Kind{GVK: appsv1.SchemeGroupVersion.WithKind("Deployment")})
	ctx, deployments := t.Context(), kubernetes.NewForConfigOrDie(api.Config()).AppsV1().Deployments("a")
	first, err := deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "d"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = deployments.Create(ctx, first, metav1.CreateOptions{})
	assert.True(t, apierrors.IsAlreadyExists(err), "%v", err)

	first.Spec.Paused = true
	_, err = deployments.Update(ctx, first, metav1.UpdateOptions{})
	require.NoError(t, err)
	_, err = deployments.Update(ctx, first, metav1.UpdateOptions{})
	assert.True(t, apierrors.IsConflict(err), "%v", err)
	got, err := deployments.Get(ctx, "d", metav1.GetOptions{})
	require.NoError(t, err)
	assert.True(t, got.Spec.Paused)
	assert.Equal(t, first.UID, got.UID)
	_, err = deployments.Patch(ctx, "d", types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
	assert.True(t, apierrors.IsMethodNotSupported(err), "%v", err)

	require.NoError(t, deployments.Delete(ctx, "d", metav1.DeleteOptions{}))
	_, err = deployments.Get(ctx, "d", metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "%v", err)
}

func TestACustomKindMustBeDeclared(t *testing.T) {
	gvk := schema.GroupVersionKind{Group: "fission.io", Version: "v1", Kind: "Function"}
	function := &unstructured.Unstructured{}
	function.SetGroupVersionKind(gvk)
	function.SetName("f")
	assert.ErrorContains(t, bench.NewAPI().Put(function), "pass its kind to NewAPI")

	api := bench.NewAPI(bench.Kind{GVK: gvk})
	assert.ErrorContains(t, api.Put(function), "namespaced is true")
	function.SetNamespace("a")
	require.NoError(t, api.Put(function))
	functions := dynamic.NewForConfigOrDie(api.Config()).Resource(gvk.GroupVersion().WithResource("functions")).Namespace("a")
	list, err := functions.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Len(t, list.Items, 1)
	require.NoError(t, api.Delete(function))
	_, err = functions.Get(t.Context(), "f", metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "%v", err)
}
