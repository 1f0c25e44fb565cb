package informers_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/testing/simapi"
)

var namespaceLists = simapi.Is(simapi.VerbList, simapi.Namespaces)

func (f *fixture) cut(meanwhile func()) {
	f.server.Down()
	pass(700 * time.Millisecond)
	meanwhile()
	f.server.Up()
	pass(time.Second)
}

func TestWatchesResumeAfterABriefCutWithOneQuestionForAll(t *testing.T) {
	inBothScopes(t, setup{}, func(f *fixture) {
		tenants := numbered("tenant", 20)
		f.run(tenants...)
		loads := len(f.sent(lists))
		for cuts, value := range []string{"first", "second"} {
			f.cut(func() {
				for _, name := range tenants {
					f.put(name, "x", value)
				}
			})
			for _, name := range tenants {
				require.Equal(f, value, f.value(name, "x"))
			}
			require.Len(f, f.sent(lists), loads)
			require.Len(f, f.sent(namespaceLists), 2+cuts)
		}
	})
}

func TestRestoredEtcdIsNoticed(t *testing.T) {
	catchUp := func(f *fixture) {
		for _, name := range numbered("other", 10) {
			putNamespace(f.server, name, false)
		}
	}
	for name, meanwhile := range map[string]func(*fixture){
		"by its revision": func(*fixture) {},
		"if its revision cannot be read": func(f *fixture) {
			asked := len(f.sent(namespaceLists))
			f.server.Fail(func(r simapi.Request) bool { return namespaceLists(r) && len(f.sent(namespaceLists)) == asked+1 }, simapi.Failure{Code: http.StatusInternalServerError})
		},
		"past our version, by the server's start": func(f *fixture) {
			catchUp(f)
			f.server.Starting()
			pass(time.Second)
		},
		"past our version, by the length of the outage": func(f *fixture) {
			catchUp(f)
			pass(10 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBothScopes(t, setup{}, func(f *fixture) {
				f.put("a", "x", "saved")
				f.run("a")
				restore := f.server.Backup()
				f.put("a", "x", "lost")
				f.cut(func() {
					restore()
					meanwhile(f)
				})
				require.Equal(f, "saved", f.value("a", "x"))
			})
		})
	}
}

func TestRestoredEtcdIsNoticedBehindAJoinersList(t *testing.T) {
	simulate(t, setup{}, func(f *fixture) {
		putNamespace(f.server, "b", false)
		f.run("a")
		restore := f.server.Backup()
		for _, name := range numbered("other", 10) {
			putNamespace(f.server, name, false)
		}
		f.join("b") // its LIST is ahead of the quiet watch
		f.cut(func() {
			restore()
			putNamespace(f.server, "b", true)
		})
		f.put("b", "x", "new")
		require.Equal(f, "new", f.value("b", "x"))
	})
}

func TestRestoredEtcdIsNoticedBehindAFrontThatHidesTheOutage(t *testing.T) {
	all := func(simapi.Request) bool { return true }
	for name, after := range map[string]func(*fixture){
		"when the watches break, though the server is back": func(f *fixture) {
			for _, w := range f.server.Watches(all) {
				w.Cut()
			}
		},
		"when they never break, and etcd has passed their version": func(f *fixture) {
			stop := f.server.Fail(all, simapi.Failure{Code: http.StatusBadGateway})
			for _, name := range numbered("other", 10) {
				putNamespace(f.server, name, false)
			}
			pass(10 * time.Second)
			stop()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBothScopes(t, setup{}, func(f *fixture) {
				f.put("a", "x", "saved")
				f.run("a")
				restore := f.server.Backup()
				f.put("a", "x", "lost")
				for _, w := range f.server.Watches(all) {
					w.Hold()
				}
				restore()
				after(f)
				pass(7 * time.Second)
				require.Equal(f, "saved", f.value("a", "x"))
			})
		})
	}
}

func TestAClosedReadyzCostsNoWait(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusNotFound, http.StatusInternalServerError} {
		simulate(t, setup{}, func(f *fixture) {
			f.server.Fail(func(r simapi.Request) bool { return r.Path == "/readyz" }, simapi.Failure{Code: code})
			f.run("a")
			for _, w := range f.server.Watches(func(simapi.Request) bool { return true }) {
				w.Fail(simapi.Failure{Code: http.StatusServiceUnavailable})
			}
			f.put("a", "x", "new")
			pass(time.Second)
			require.Equal(f, "new", f.value("a", "x"))
		})
	}
}
