package simapi_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tenantry/tenantry/internal/testing/simapi"
	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// client-go is the judge, so that the server and package wire cannot share a mistake.
func TestClientGoListsAndWatches(t *testing.T) {
	for name, contentType := range map[string]string{"protobuf": runtime.ContentTypeProtobuf, "json": runtime.ContentTypeJSON} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { listAndWatch(t, contentType) })
		})
	}
}

func listAndWatch(t *testing.T, contentType string) {
	s := simapi.New(simapi.Options{})
	put := func(namespace, name, app string) {
		s.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": app}}})
	}
	config := s.Config()
	config.ContentType = contentType
	pods := typedv1.NewForConfigOrDie(config).Pods("a")
	put("a", "x", "web")
	put("a", "y", "db")
	put("b", "x", "web")
	options := metav1.ListOptions{LabelSelector: "app=web", AllowWatchBookmarks: true}
	list, err := pods.List(t.Context(), options)
	require.NoError(t, err)
	require.Len(t, list.Items, 1)

	put("a", "x", "web")
	put("b", "x", "web")
	options.ResourceVersion = list.ResourceVersion
	w, err := pods.Watch(t.Context(), options)
	require.NoError(t, err)
	defer w.Stop()
	put("a", "y", "web")
	put("a", "x", "db")
	s.Delete(simapi.Namespaces, "", "a")
	for _, want := range []struct {
		kind          watch.EventType
		name, version string
	}{{watch.Modified, "x", "5"}, {watch.Added, "y", "7"}, {watch.Deleted, "x", "8"}, {watch.Deleted, "y", "10"}, {watch.Bookmark, "", "10"}} {
		event := <-w.ResultChan()
		pod, ok := event.Object.(*corev1.Pod)
		require.True(t, ok, "%v", event)
		require.Equal(t, want.kind, event.Type)
		require.Equal(t, []string{want.name, want.version}, []string{pod.Name, pod.ResourceVersion})
	}

	s.Compact()
	expired, err := pods.Watch(t.Context(), options)
	require.NoError(t, err)
	defer expired.Stop()
	require.True(t, apierrors.IsResourceExpired(apierrors.FromObject((<-expired.ResultChan()).Object)))
}
