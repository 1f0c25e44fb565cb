package leak

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLedgerShowsWhatOpenAccountsHoldNow(t *testing.T) {
	var ledger Ledger
	calls, watches := Entry{Tenant: "a", Owner: "router", Kind: Calls}, Entry{Owner: "pods", Kind: Watches, Count: 1}
	closeCalls := ledger.Open(func() []Entry { return []Entry{calls} })
	ledger.Open(func() []Entry { return []Entry{watches} })
	assert.Equal(t, []Entry{watches}, slices.Collect(ledger.All()))
	calls.Count = 2
	assert.Equal(t, []Entry{calls, watches}, slices.Collect(ledger.All()))
	closeCalls()
	closeCalls()
	assert.Equal(t, []Entry{watches}, slices.Collect(ledger.All()))
}

func TestAccountsAreReadUnderNoLock(t *testing.T) {
	var ledger Ledger
	var closeAccount func()
	closeAccount = ledger.Open(func() []Entry {
		closeAccount()
		return []Entry{{Count: 1}}
	})
	assert.Len(t, slices.Collect(ledger.All()), 1)
	assert.Empty(t, slices.Collect(ledger.All()))
}

func TestEntryNamesItsOwnerAndTenant(t *testing.T) {
	assert.Equal(t, "router in a (calls: 2)", Entry{Tenant: "a", Owner: "router", Kind: Calls, Count: 2}.String())
	assert.Equal(t, "pods (watches: 1)", Entry{Owner: "pods", Kind: Watches, Count: 1}.String())
}
