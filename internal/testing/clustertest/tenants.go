package clustertest

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Tenants makes namespaces under a label that no other test uses, so that tests can
// share a cluster in parallel. They stay until the cluster stops, because deleting
// a namespace costs the server far more than keeping it.
type Tenants struct {
	Selector string            // matches this set's tenants and no others
	Labels   map[string]string // what a namespace needs to match Selector

	namespaces typedcorev1.NamespaceInterface
	id, key    string
	created    atomic.Int64
}

// Tenants returns a new, empty set of tenants.
func (e *Env) Tenants(t testing.TB) *Tenants {
	t.Helper()
	id := rand.String(8)
	key := "test.tenantry.io/" + id
	return &Tenants{
		Selector:   key + "=true",
		Labels:     map[string]string{key: "true"},
		namespaces: e.Admin.CoreV1().Namespaces(),
		id:         id,
		key:        key,
	}
}

// Create makes n namespaces that match Selector, and returns their names in order.
func (s *Tenants) Create(t testing.TB, n int) []string {
	t.Helper()
	return s.create(t, "tenant", n, s.Labels)
}

// CreateOthers makes n namespaces that do not match Selector.
func (s *Tenants) CreateOthers(t testing.TB, n int) []string {
	t.Helper()
	return s.create(t, "other", n, nil)
}

func (s *Tenants) create(t testing.TB, prefix string, n int, labels map[string]string) []string {
	t.Helper()
	names := make([]string, n)
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(16)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%s-%04d", prefix, s.id, s.created.Add(1))
		group.Go(func() error {
			_, err := s.namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: names[i], Labels: labels}}, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(t, group.Wait())
	return names
}

// Label makes namespaces match Selector, all at once.
func (s *Tenants) Label(t testing.TB, namespaces ...string) {
	t.Helper()
	s.setLabel(t, `"true"`, namespaces)
}

// Unlabel stops namespaces from matching Selector, all at once.
func (s *Tenants) Unlabel(t testing.TB, namespaces ...string) {
	t.Helper()
	s.setLabel(t, "null", namespaces)
}

func (s *Tenants) setLabel(t testing.TB, jsonValue string, namespaces []string) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%s}}}`, s.key, jsonValue)
	group, ctx := errgroup.WithContext(t.Context())
	for _, namespace := range namespaces {
		group.Go(func() error {
			_, err := s.namespaces.Patch(ctx, namespace, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
	}
	require.NoError(t, group.Wait())
}

// Delete deletes a namespace and waits until its object is gone. The namespace
// controller lets five seconds pass before it starts.
func (s *Tenants) Delete(t testing.TB, namespace string) {
	t.Helper()
	require.NoError(t, s.namespaces.Delete(t.Context(), namespace, metav1.DeleteOptions{}))
	Eventually(t, "namespace "+namespace+" is gone", func() bool {
		_, err := s.namespaces.Get(t.Context(), namespace, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}
