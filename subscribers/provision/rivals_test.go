package provision_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantry/tenantry/internal/testing/apirecord"
	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

const superseded = "newer config"

func TestNewerObjectListWinsAndARollBackIsNewerStill(t *testing.T) {
	in := newInstall(t)
	names := in.tenants.Create(t, 1)
	renamed := strings.Replace(settings, "settings", "renamed", 1)
	// wins also gives the loser a new tenant and a repair to keep away from.
	wins := func(winner, loser *process, wanted, unwanted string) {
		t.Helper()
		loser.waitLog(superseded)
		served := names
		loser.requests.Reset()
		names = append(names, in.tenants.Create(t, 1)...)
		winner.waitActive(names...)
		in.waitCount(len(names), names, wanted)
		in.delete(accounts, names[0], "runner")
		in.waitHas(true, accounts, names[0], "runner")
		assert.Equal(t, len(served), in.count(served, unwanted), "nothing is pruned while both run")
		loser.stop()
		assert.Empty(t, loser.writes())
		in.waitCount(0, names, unwanted)
		assert.Empty(t, winner.logLines("No longer provisioning"))
	}

	original := in.start(account, settings).waitActive(names...)
	update := in.start(account, renamed)
	wins(update, original, renamed, settings)
	wins(in.start(account, settings), update, settings, renamed)
}

func TestNewerChoiceOfTenantsWins(t *testing.T) {
	for name, choose := range map[string]func(in *install, stays string){
		"selector": func(in *install, stays string) { in.selector += ",kubernetes.io/metadata.name=" + stays },
		"list":     func(in *install, stays string) { in.static, in.conditions = []string{stays}, false },
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			in.conditions = true
			names := in.tenants.Create(t, 2)
			older := in.start(account).waitActive(names...)
			choose(in, names[0])
			newer := in.start(account)
			older.waitLog(superseded)

			older.requests.Reset()
			in.tenants.Create(t, 1) // a tenant of the older process only
			newer.waitActive(names[0])
			in.delete(accounts, names[0], "runner")
			in.waitHas(true, accounts, names[0], "runner")
			clustertest.EventuallyEqual(t, 3, func() int { return len(older.Snapshot()) })
			assert.Empty(t, newer.deletes(), "nothing is swept while both run")
			older.stop()
			assert.Empty(t, older.writes())
			in.waitHas(false, accounts, names[1], "runner")
		})
	}
}

// Processes that share no record cannot tell which of them is newer.
func TestFightBetweenProcessesOfOneNameIsPacedAndNamed(t *testing.T) {
	for name, test := range map[string]struct {
		start func(in *install) (a, b *process)
		says  string
	}{
		"objects": {
			start: func(in *install) (a, b *process) {
				a = in.start(settings)
				in.home = in.tenants.CreateOthers(in.t, 1)[0]
				return a, in.start(strings.Replace(settings, "fast", "slow", 1))
			},
			says: "as fast as it is repaired",
		},
		"conditions": {
			start: func(in *install) (a, b *process) {
				in.bare, in.conditions = true, true
				a = in.start()
				in.selector = in.env.Tenants(in.t).Selector
				return a, in.start()
			},
			says: "keeps being undone",
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			began := time.Now()
			names := in.tenants.Create(t, 1)
			a, b := test.start(in)
			clustertest.Eventually(t, "a log names the fight and its likely cause", func() bool {
				lines := strings.Join(append(a.logLines(test.says), b.logLines(test.says)...), "")
				return strings.Contains(lines, "another process") && strings.Contains(lines, in.name)
			})
			writes := func(ns string) int {
				to := func(r apirecord.Request) bool {
					return r.Status == http.StatusOK && (r.Namespace == ns || r.Name == ns)
				}
				return len(a.writes(to)) + len(b.writes(to))
			}

			// Unpaced, the first fight would go on for as long as these take.
			for range 2 {
				ns := in.tenants.Create(t, 1)[0]
				clustertest.Eventually(t, "they fight over "+ns, func() bool { return writes(ns) >= 12 })
			}
			assert.LessOrEqual(t, writes(names[0]), 2*(13+int(time.Since(began)/(10*time.Second))))
		})
	}
}
