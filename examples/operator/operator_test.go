package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/compat/ctrlcache"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	clustertest.Main(m)
}

type fixture struct {
	*testing.T
	admin    client.Client
	tenants  *clustertest.Tenants
	user     *clustertest.User
	requests apirecord.Recorder
}

// newFixture has a user who may only read Namespaces.
func newFixture(t *testing.T) *fixture {
	env := clustertest.Shared(t)
	scheme := runtime.NewScheme()
	require.NoError(t, clientgoscheme.AddToScheme(scheme))
	addSites(scheme)
	admin, err := client.New(env.Cluster.AdminConfig(), client.Options{Scheme: scheme})
	require.NoError(t, err)

	text, err := os.ReadFile("crd.yaml")
	require.NoError(t, err)
	var crd unstructured.Unstructured
	require.NoError(t, yaml.Unmarshal(text, &crd))
	require.NoError(t, client.IgnoreAlreadyExists(admin.Create(t.Context(), &crd)))
	env.InstallCRD(t, groupVersion.Group, "Site") // it exists, so this only waits until it is served
	return &fixture{T: t, admin: admin, tenants: env.Tenants(t), user: env.User(t, role(t, "sites-discovery")...)}
}

// role reads the rights that the example ships, so that the tests prove them enough.
func role(t *testing.T, name string) []rbacv1.PolicyRule {
	text, err := os.ReadFile("roles.yaml")
	require.NoError(t, err)
	for document := range bytes.SplitSeq(text, []byte("\n---\n")) {
		var role rbacv1.ClusterRole
		require.NoError(t, yaml.UnmarshalStrict(document, &role))
		if role.Name == name {
			return role.Rules
		}
	}
	t.Fatalf("roles.yaml has no role %q", name)
	return nil
}

func (f *fixture) start(options ctrl.Options) (ctrl.Manager, *tenantry.Manager) {
	options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", new(true)
	config := f.requests.Wrap(f.user.Config)
	config.QPS = -1 // as ctrl.GetConfig sets it
	mgr, err := newManager(f.Context(), config, settings{selector: f.tenants.Selector}, options)
	require.NoError(f, err)
	done := make(chan error, 1)
	go func() { done <- mgr.Start(f.Context()) }()
	f.Cleanup(func() { assert.NoError(f, clustertest.Receive(f, "the end of Start", done)) })
	tenants, err := ctrlcache.ManagerOf(mgr.GetCache())
	require.NoError(f, err)
	return mgr, tenants
}

func blog(namespace string) *Site {
	return &Site{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "blog"}}
}

func (f *fixture) createBlog(namespace string) {
	site := blog(namespace)
	site.Spec.Pages = map[string]string{"home": "hello", "about": "us"}
	require.NoError(f, f.admin.Create(f.Context(), site))
}

func (f *fixture) patchPages(namespace, pages string) {
	patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"pages":`+pages+`}}`))
	require.NoError(f, f.admin.Patch(f.Context(), blog(namespace), patch))
}

// pages describes a namespace's ConfigMaps as name=text.
func (f *fixture) pages(namespace string) (pages []string) {
	var list corev1.ConfigMapList
	require.NoError(f, f.admin.List(f.Context(), &list, client.InNamespace(namespace)))
	for _, item := range list.Items {
		pages = append(pages, item.Name+"="+item.Data["text"])
	}
	return pages
}

func (f *fixture) awaitPages(namespace string, want ...string) {
	f.Helper()
	clustertest.EventuallyEqual(f, want, func() []string { return f.pages(namespace) })
	clustertest.Eventually(f, "the status is up to date", func() bool {
		site := blog(namespace)
		require.NoError(f, f.admin.Get(f.Context(), client.ObjectKeyFromObject(site), site))
		return site.Status.ObservedGeneration == site.Generation
	})
}

func (f *fixture) hasAccount(namespace string) bool {
	err := f.admin.Get(f.Context(), client.ObjectKey{Namespace: namespace, Name: accountName}, &corev1.ServiceAccount{})
	require.NoError(f, client.IgnoreNotFound(err))
	return !apierrors.IsNotFound(err)
}

func TestOperatorFollowsLabels(t *testing.T) {
	t.Parallel()
	for name, clusterWide := range map[string]bool{"cluster-wide rights": true, "RoleBindings only": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			first, others := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 2)
			late, never := others[0], others[1]
			granted := []string{first, late}
			if clusterWide {
				granted = []string{""}
			}
			for _, namespace := range granted {
				f.user.Grant(t, namespace, role(t, "sites-tenant")...)
			}
			for _, namespace := range []string{first, late, never} {
				f.createBlog(namespace)
			}
			watches := func() int { return f.requests.OpenWatches(apirecord.Resource("sites")) }
			published := []string{"blog.about=us", "blog.home=hello"}

			mgr, _ := f.start(ctrl.Options{})
			f.awaitPages(first, published...)
			assert.Empty(t, f.pages(late))

			f.tenants.Label(t, late)
			f.awaitPages(late, published...)
			assert.True(t, f.hasAccount(late))
			clustertest.EventuallyEqual(t, len(granted), watches)

			// Owns brings a deleted page back.
			page := &corev1.ConfigMap{}
			page.Namespace, page.Name = late, "blog.home"
			require.NoError(t, f.admin.Delete(t.Context(), page))
			f.awaitPages(late, published...)

			f.tenants.Unlabel(t, late)
			clustertest.Eventually(t, "the tenant has left", func() bool {
				return errors.Is(mgr.GetClient().List(t.Context(), &SiteList{}, client.InNamespace(late)), tenantry.ErrNotTenant)
			})
			assert.False(t, f.hasAccount(late))
			clustertest.EventuallyEqual(t, 1, watches)

			// The index finds the dropped page, but only where the operator still works.
			for _, namespace := range []string{late, first} {
				f.patchPages(namespace, `{"about":null,"home":"bye"}`)
			}
			f.awaitPages(first, "blog.home=bye")
			assert.Equal(t, published, f.pages(late))

			f.tenants.Label(t, late)
			f.awaitPages(late, "blog.home=bye")
			assert.Empty(t, f.pages(never))
			assert.Zero(t, f.requests.Count(apirecord.Namespace(never)))
		})
	}
}

func TestStandbyCachesButWritesNothingUntilElected(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	tenant, home := f.tenants.Create(t, 1)[0], f.tenants.CreateOthers(t, 1)[0]
	f.user.Grant(t, "", role(t, "sites-tenant")...)
	f.user.Grant(t, home, role(t, "sites-election")...)
	f.createBlog(tenant)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: leaseName},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("another replica"), LeaseDurationSeconds: new(int32(3600))},
	}
	require.NoError(t, f.admin.Create(t.Context(), lease))

	mgr, tenants := f.start(ctrl.Options{LeaderElectionNamespace: home, RetryPeriod: new(100 * time.Millisecond)})
	clustertest.Eventually(t, "the standby has the tenant, and has tried for the Lease twice", func() bool {
		return tenants.Active(tenant) && f.requests.Count(apirecord.Resource("leases")) >= 2
	})
	ctx, cancel := context.WithTimeout(t.Context(), clustertest.Timeout)
	defer cancel()
	require.NoError(t, mgr.GetClient().Get(ctx, client.ObjectKeyFromObject(blog(tenant)), &Site{}))
	assert.False(t, slices.ContainsFunc(f.requests.Requests(), apirecord.Request.IsWrite))

	require.NoError(t, f.admin.Delete(t.Context(), lease))
	f.awaitPages(tenant, "blog.about=us", "blog.home=hello")
	clustertest.Eventually(t, "the tenant has its account", func() bool { return f.hasAccount(tenant) })
}
