package provision_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/shard"
)

func TestANewTenantCostsOneRequestAnObject(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	p := in.start(account, settings, binding("RoleBinding", "runner", "view")).waitActive(ns)
	assert.Len(t, p.requests.Requests(apirecord.Namespace(ns)), 3)
}

func TestANewTenantsForeignBindingIsFoundWhateverTheServerAnswersFirst(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	theirs := binding("RoleBinding", "runner", "admin")
	in.create(ns, theirs)
	before := in.live(ns, theirs)
	in.start(binding("RoleBinding", "runner", "view")).waitActive(ns).waitReport(ns, "was not created by")
	assert.Equal(t, before, in.live(ns, theirs))
}

func TestARetryTriesOneDeniedObjectAndAllRecoverAfterIt(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	objects := manySettings()
	var allowed atomic.Bool
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.Method == http.MethodPatch && !allowed.Load() {
			return refusal(r, apierrors.NewForbidden(configMaps.GroupResource(), "", errors.New("a policy denies it")))
		}
		return next.RoundTrip(r)
	}
	p := in.start(objects...)
	clustertest.Eventually(t, "five tries have failed", func() bool { return len(p.logLines("Subscriber failed")) >= 5 })
	applies := len(p.writes())
	tries := p.logLines("Subscriber failed")
	assert.LessOrEqual(t, applies, len(objects)+len(tries))
	assert.Len(t, slices.Compact(tries), 1, "the message does not depend on which object was tried")

	allowed.Store(true)
	p.waitHealthy(ns)
	assert.Equal(t, len(objects), in.count([]string{ns}, objects...))
}

func TestWithTheBudgetSpentOnlyAFaultThatMayPassIsRetriedAndOnlyOnce(t *testing.T) {
	for name, c := range map[string]struct {
		answer  *apierrors.StatusError
		applies int
	}{
		"denied":      {apierrors.NewForbidden(accounts.GroupResource(), "", errors.New("a policy denies it")), 1},
		"unavailable": {apierrors.NewServiceUnavailable("try later"), 2},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			in.tenants.Create(t, 1)
			in.budgetSpent = true
			var applies atomic.Int32
			in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
				if r.Method != http.MethodPatch || !strings.HasSuffix(r.URL.Path, "/runner") {
					return next.RoundTrip(r)
				}
				applies.Add(1)
				return refusal(r, c.answer)
			}
			p := in.start(account)
			clustertest.Eventually(t, "four tries have failed", func() bool { return len(p.logLines("Subscriber failed")) >= 4 })
			assert.EqualValues(t, c.applies, applies.Load())
		})
	}
}

func TestRequestsThatHangHoldUpNeitherOtherTenantsNorOtherKinds(t *testing.T) {
	in := newInstall(t)
	// More tenants of one shard than it has workers.
	var neighbours []string
	for i := 0; len(neighbours) < 7; i++ {
		if name := fmt.Sprint(in.name, "-", i); shard.Of(name, 16) == 0 {
			in.createNamespace(name)
			neighbours = append(neighbours, name)
		}
	}
	healthy, stricken := neighbours[0], neighbours[1:]
	var hung, gaveUp atomic.Int32
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.Method != http.MethodPatch || !strings.HasSuffix(r.URL.Path, "/settings") || strings.Contains(r.URL.Path, "/"+healthy+"/") {
			return next.RoundTrip(r)
		}
		hung.Add(1)
		<-r.Context().Done()
		gaveUp.Add(1)
		return nil, r.Context().Err()
	}
	in.tenants.Label(t, healthy)
	p := in.start(settings, account).waitActive(healthy)
	in.tenants.Label(t, stricken...)
	clustertest.Eventually(t, "all of them hang", func() bool { return int(hung.Load()) >= len(stricken) })
	in.delete(accounts, healthy, "runner")
	in.waitHas(true, accounts, healthy, "runner")
	assert.Zero(t, gaveUp.Load(), "the repair waited for no other tenant's request")

	in.waitCount(len(stricken), stricken, account)
	p.waitReport(stricken[0], "the server did not answer")
}

func TestAKindWhoseWebhookTimesOutIsTriedOnceInACall(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	var timeouts atomic.Int32
	var before atomic.Int32 // the account
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		switch {
		case r.Method != http.MethodPatch:
		case strings.Contains(r.URL.Path, "/"+ns+"/serviceaccounts/"):
			before.Store(timeouts.Load())
		case strings.Contains(r.URL.Path, "/"+ns+"/configmaps/"):
			dispatch.Sleep(r.Context(), 3*time.Second) // the webhook's timeout
			timeouts.Add(1)
			return refusal(r, apierrors.NewInternalError(errors.New("failed calling webhook")))
		}
		return next.RoundTrip(r)
	}
	in.start(append(manySettings(), account)...)
	in.waitHas(true, accounts, ns, "runner")
	assert.EqualValues(t, 1, before.Load())
}

func TestRetriesOfADeniedDeleteDoNotLookForTheDeletedAgain(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	var denied atomic.Int32
	var allowed atomic.Bool
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.Method == http.MethodDelete && strings.HasSuffix(r.URL.Path, "/settings-0") && !allowed.Load() {
			denied.Add(1)
			return refusal(r, apierrors.NewForbidden(configMaps.GroupResource(), "", errors.New("a policy denies it")))
		}
		return next.RoundTrip(r)
	}
	p := in.start(manySettings()...).waitActive(ns)
	in.tenants.Unlabel(t, ns)
	clustertest.Eventually(t, "four tries have failed", func() bool { return denied.Load() >= 4 })
	assert.Empty(t, p.requests.Requests(apirecord.Verb("get"), apirecord.Namespace(ns)))
	allowed.Store(true)
	p.waitRemoved(ns)
	assert.Zero(t, in.count([]string{ns}, manySettings()...))
}

func manySettings() (objects []string) {
	for i := range 10 {
		objects = append(objects, strings.Replace(settings, "settings", fmt.Sprint("settings-", i), 1))
	}
	return objects
}

func TestALaggingServersWordThatANamespaceTerminatesIsNotFinal(t *testing.T) {
	in := newInstall(t)
	ns := in.tenants.Create(t, 1)[0]
	var refusals atomic.Int32
	in.intercept = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.Method == http.MethodGet || !strings.Contains(r.URL.Path, "/namespaces/"+ns+"/") || refusals.Add(1) > 2 {
			return next.RoundTrip(r)
		}
		const status = `{"kind":"Status","apiVersion":"v1","status":"Failure","code":403,"reason":"Forbidden","details":{"causes":[{"reason":"NamespaceTerminating"}]}}`
		header := http.Header{"Content-Type": {"application/json"}}
		return &http.Response{StatusCode: http.StatusForbidden, Header: header, Body: io.NopCloser(strings.NewReader(status)), Request: r}, nil
	}
	in.start(settings).waitActive(ns)
	assert.True(t, in.has(configMaps, ns, "settings"))
}
