package opstest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/bench"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
	"github.com/tenantry/tenantry/shard"
	"github.com/tenantry/tenantry/statuspage"
)

var screenshot = flag.String("screenshot", "", "save a picture of the status page at this `path`")

// A browser is one tab of a headless Chromium that can reach loopback only.
type browser struct {
	*testing.T
	tab context.Context
}

func openBrowser(t *testing.T, url string) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(find(t, "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	process, end := chromedp.NewExecAllocator(context.Background(), options...)
	tab, closeTab := chromedp.NewContext(process)
	tab, cancel := context.WithTimeout(tab, 3*clustertest.Timeout)
	t.Cleanup(func() {
		cancel()
		closeTab()
		end()
	})
	b := browser{t, tab}
	b.do(chromedp.EmulateViewport(1200, 640), chromedp.Navigate(url))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	require.NoError(b, chromedp.Do(b.tab, steps...))
}

func evaluate[T any](b browser, script string) T {
	b.Helper()
	result, err := chromedp.Run(b.tab, chromedp.Evaluate[T](script))
	require.NoError(b, err, script)
	return result
}

// awaitText waits until an element shows all the texts.
func (b browser) awaitText(selector string, texts ...string) {
	b.Helper()
	clustertest.EventuallyNoError(b, func() error {
		shown := evaluate[string](b, fmt.Sprintf("document.querySelector(%q).innerText", selector))
		for _, text := range texts {
			if !strings.Contains(shown, text) {
				return fmt.Errorf("%s lacks %q; it shows %q", selector, text, shown)
			}
		}
		return nil
	})
}

func (b browser) count(selector string) int {
	return evaluate[int](b, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

// servePage runs a manager with many tenants, and mounts its page below a prefix. The
// router fails for those in failures, and leaves a goroutine behind for the first tenant.
func servePage(t *testing.T, tenants int, failures map[string]string) (*bench.API, *httptest.Server) {
	api := bench.NewAPI()
	for i := range tenants {
		require.NoError(t, api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("team-%04d", i), Labels: map[string]string{"tenant": ""}}}))
	}
	mgr, err := tenantry.New(api.Config(), tenantry.Options{Name: "router", Selector: "tenant"})
	require.NoError(t, err)
	_, err = tenantry.Watch[*corev1.Service](mgr, tenantry.WatchOptions{})
	require.NoError(t, err)
	require.NoError(t, mgr.Subscribe(tenantry.Subscriber{
		Name: "routes",
		Add: func(_ context.Context, tenant tenantry.Tenant) error {
			if tenant.Name == "team-0000" {
				tenant.Go(func(context.Context) { <-t.Context().Done() })
			}
			if text, fails := failures[tenant.Name]; fails {
				return errors.New(text)
			}
			return nil
		},
		Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil },
	}))
	done := make(chan error)
	go func() { done <- mgr.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	mux := http.NewServeMux()
	mux.Handle("/debug/tenantry/", http.StripPrefix("/debug/tenantry", statuspage.Handler(mgr)))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return api, server
}

func TestPageShowsFindsAndFollows5000Tenants(t *testing.T) {
	api, server := servePage(t, 5000, map[string]string{
		"team-0412": `ingresses.networking.k8s.io is forbidden: User "system:serviceaccount:ops:router" cannot create resource "ingresses" in the namespace "team-0412"`,
		"team-3077": `trigger "checkout" names the function "pay", which does not exist`,
	})
	b := openBrowser(t, server.URL+"/debug/tenantry")
	b.awaitText("#summary", "5,000 tenants, 2 unhealthy, on 16 of 16 shards")
	b.awaitText("#tenants", "team-0412", "routes", "cannot create resource", "stuck")
	assert.Equal(t, 16, b.count("#shards .shard"))

	require.NoError(t, api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team-0000"}}))
	b.awaitText("#leaks", "team-0000", "routes", "goroutines")
	if *screenshot != "" {
		picture, err := chromedp.Run(b.tab, chromedp.FullScreenshot(100))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(*screenshot, picture, 0o600))
	}

	b.do(chromedp.SendKeys("#search", "team-"))
	b.awaitText("#tenants-note", "The first 100 of 5,000.")
	assert.Less(t, b.count("*"), 2000, "the page's size does not follow the tenants")
	b.do(chromedp.SendKeys("#search", "4999"))
	b.awaitText("#tenants", "team-4999", "active")
	home := shard.Of("team-4999", 16)
	b.do(chromedp.Click(fmt.Sprintf("#shards .shard:nth-child(%d)", (home+1)%16+1)))
	b.awaitText("#tenants-note", "None in this replica.")

	assert.Empty(t, evaluate[[]string](b, `performance.getEntriesByType("resource").map(e => e.name).filter(url => !url.startsWith(location.origin + "/debug/tenantry/"))`))
	server.Close()
	b.awaitText("#offline", "does not answer")
}

func TestErrorTextStaysText(t *testing.T) {
	const markup = `</code><img src=x onerror="document.title='broken'"><script>document.title='broken'</script><b id=injected>`
	_, server := servePage(t, 2, map[string]string{"team-0001": markup})
	b := openBrowser(t, server.URL+"/debug/tenantry/")
	b.awaitText("#tenants", markup)
	assert.Zero(t, b.count("body img, body script, #injected"))
	assert.Equal(t, "Tenantry: router", evaluate[string](b, "document.title"))
}
