package provision_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

func TestLeavingDeletesAllButClaimsAndRejoiningRestores(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	p := in.start(account, claim, binding("ClusterRoleBinding", "$(NAMESPACE)", "view")).waitActive(ns)

	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	assert.False(t, in.has(accounts, ns, "runner"))
	assert.False(t, in.has(clusterBindings, "", ns))
	assert.True(t, in.has(claims, ns, "data"))

	in.tenants.Label(t, ns)
	p.waitActive(ns).stop()
	assert.True(t, in.has(accounts, ns, "runner"), "a shutdown deletes nothing")
}

func TestDeletedNamespaceTakesItsClusterObjectsAlong(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	p := in.start(account, binding("ClusterRoleBinding", "$(NAMESPACE)", "view")).waitActive(ns)
	in.tenants.Delete(t, ns)
	p.waitRemoved(ns)
	assert.False(t, in.has(clusterBindings, "", ns))
}

func TestKeepDeletesNothingOnLeaveOrRestart(t *testing.T) {
	in := newInstall(t)
	in.keep = true
	names := in.tenants.Create(t, 2)
	p := in.start(account).waitActive(names...)
	in.tenants.Unlabel(t, names[0])
	p.waitRemoved(names[0])
	p.stop()

	p = in.start(account).waitActive(names[1])
	in.delete(accounts, names[1], "runner")
	in.waitHas(true, accounts, names[1], "runner")
	p.stop()
	assert.True(t, in.has(accounts, names[0], "runner"))
}

func TestApplyThatLandsAfterTheLeaveIsSwept(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	late := make(chan func(), 1)
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.Method != http.MethodPatch {
			return next.RoundTrip(r)
		}
		body, err := io.ReadAll(r.Body)
		delayed := r.Clone(context.Background())
		delayed.Body = io.NopCloser(bytes.NewReader(body))
		select {
		case late <- func() {
			response, err := next.RoundTrip(delayed)
			require.NoError(t, err)
			defer response.Body.Close()
			require.Equal(t, http.StatusCreated, response.StatusCode)
		}:
		default:
		}
		return nil, errors.Join(err, errors.New("the connection was cut"))
	}
	p := in.start(account)
	land := clustertest.Receive(t, "the apply", late)
	in.tenants.Unlabel(t, ns)
	p.waitRemoved(ns)
	land()
	in.waitHas(false, accounts, ns, "runner")
}

// heldBody lets a test stop a watch's events from arriving.
type heldBody struct {
	io.ReadCloser
	held *atomic.Bool
	done <-chan struct{}
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.held.Load() {
		<-b.done
	}
	return n, err
}

func TestLaggingWatchLeavesNothingBehindAndNothingMissing(t *testing.T) {
	in := newInstall(t)
	seen, unseen := in.tenants.Create(t, 1)[0], in.tenants.CreateOthers(t, 1)[0]
	in.start(account).waitActive(seen).stop()

	var held atomic.Bool
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if err == nil && r.URL.Path == "/api/v1/serviceaccounts" && r.URL.Query().Has("watch") {
			response.Body = heldBody{response.Body, &held, r.Context().Done()}
		}
		return response, err
	}
	p := in.start(account).waitActive(seen)
	held.Store(true)

	for _, ns := range []string{seen, unseen, seen} {
		in.tenants.Label(t, ns)
		p.waitActive(ns)
		assert.True(t, in.has(accounts, ns, "runner"))
		in.tenants.Unlabel(t, ns)
		p.waitRemoved(ns)
		assert.False(t, in.has(accounts, ns, "runner"))
	}
}

func TestDroppedObjectsArePrunedEvenTheLastOfAKind(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.start(account, settings, claim, strings.Replace(account, "runner", "old", 1)).waitActive(ns).stop()
	assert.Equal(t, []string{"v1 ConfigMap\n", "v1 ServiceAccount\n"}, in.recorded())

	in.start(account).waitActive(ns)
	in.waitHas(false, accounts, ns, "old")
	in.waitHas(false, configMaps, ns, "settings")
	clustertest.EventuallyEqual(t, []string{"v1 ServiceAccount\n"}, in.recorded)
	assert.True(t, in.has(accounts, ns, "runner"))
	assert.True(t, in.has(claims, ns, "data"))
}

func TestForbiddenPruneOnlyDegrades(t *testing.T) {
	for name, verbs := range map[string][]string{"delete": {"get", "list", "watch"}, "list": nil} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			ns := in.tenants.Create(t, 1)[0]
			in.start(account, settings).waitActive(ns).stop()

			in.user, in.granted = in.env.User(t), map[string]bool{}
			if verbs != nil {
				in.user.Grant(t, "", clustertest.Rule("", "configmaps", verbs...))
			}
			p := in.start(account).waitActive(ns)
			p.waitReport(ns, "forbidden")
			assert.Contains(t, in.recorded(), "v1 ConfigMap\n")

			in.user.Grant(t, "", clustertest.Rule("", "configmaps", "get", "list", "watch", "delete"))
			in.waitHas(false, configMaps, ns, "settings")
			clustertest.Eventually(t, "the report clears", func() bool { return !strings.Contains(p.status(ns), "forbidden") })
		})
	}
}

func TestNothingIsPrunedFromAnIncompleteView(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 2)
	in.start(account, settings, strings.Replace(account, "runner", "old", 1)).waitActive(names...).stop()
	in.tenants.Unlabel(t, names[1])

	var failing atomic.Bool
	failing.Store(true)
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if failing.Load() && r.URL.Path == "/api/v1/serviceaccounts" {
			return refusal(r, apierrors.NewInternalError(errors.New("the list is broken")))
		}
		return next.RoundTrip(r)
	}
	p := in.start(account, settings)
	p.waitReport(names[0], "the list is broken")
	assert.False(t, p.Active(names[0]))
	assert.Empty(t, p.writes())

	failing.Store(false)
	p.waitActive(names[0])
	in.waitHas(false, accounts, names[0], "old")
	in.waitHas(false, accounts, names[1], "runner")
}

func TestStartSweepsNamespacesThatLeftMeanwhile(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 3)
	objects := []string{account, settings, binding("ClusterRoleBinding", "$(NAMESPACE)", "view")}
	in.start(objects...).waitActive(names...).stop()
	for _, ns := range names[1:] {
		in.tenants.Unlabel(t, ns)
	}
	in.patch(configMaps, names[1], "settings", `{"metadata":{"labels":null}}`)

	// The last one is labelled again just as the sweep reads it.
	var once sync.Once
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.URL.Path == "/api/v1/namespaces/"+names[2] {
			once.Do(func() { in.tenants.Label(t, names[2]) })
		}
		return next.RoundTrip(r)
	}
	p := in.start(objects...).waitActive(names[0], names[2])
	in.waitHas(false, accounts, names[1], "runner")
	in.waitHas(false, configMaps, names[1], "settings")
	in.waitHas(false, clusterBindings, "", names[1])
	p.waitLog("swept a namespace")
	p.stop()
	assert.Equal(t, 3, p.requests.Count(apirecord.Verb("delete"), apirecord.Status(http.StatusOK)))
	assert.Empty(t, p.requests.Requests(apirecord.Request.IsWrite, apirecord.Namespace(names[2])))
}

func TestEmptyObjectListIsHeldUntilForced(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.start(account).waitActive(ns).stop()

	p := in.start().waitActive(ns)
	p.waitReport(ns, "--force-sweep")
	p.stop()
	assert.Empty(t, p.writes())

	in.force = true
	in.start()
	in.waitHas(false, accounts, ns, "runner")
}

func TestStaticListNeedsNoRightOnNamespaces(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.CreateOthers(t, 2)
	objects := []string{account, binding("ClusterRoleBinding", "$(NAMESPACE)", "view")}
	in.static = names
	in.start(objects...).waitActive(names...).stop()

	in.static = names[:1]
	p := in.start(objects...).waitActive(names[0])
	in.waitHas(false, accounts, names[1], "runner")
	in.waitHas(false, clusterBindings, "", names[1])
	assert.True(t, in.has(clusterBindings, "", names[0]))
	assert.Empty(t, p.requests.Requests(apirecord.Resource("namespaces")))
}

func TestRecordThatCannotBeWrittenBlocksNoTenant(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.Contains(r.URL.Path, in.home) {
			return refusal(r, apierrors.NewForbidden(configMaps.GroupResource(), "", errors.New("no")))
		}
		return next.RoundTrip(r)
	}
	in.start(account).waitActive(ns).waitLog("record")
}
