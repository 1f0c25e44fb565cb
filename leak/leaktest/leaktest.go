// Package leaktest fails tests and benchmarks that leave goroutines behind.
// It is apart from package leak so that programs do not link goleak.
package leaktest

import (
	"testing"

	"go.uber.org/goleak"
)

// Main runs a package's tests, then fails the run if any goroutine is left.
// Call it from TestMain. It exempts nothing.
func Main(m goleak.TestingM) {
	goleak.VerifyTestMain(m)
}

// Check fails tb if goroutines are left when it ends. Call it first, so that it
// runs after every other clean-up. It cannot be used beside parallel tests.
func Check(tb testing.TB) {
	tb.Helper()
	before := goleak.IgnoreCurrent() // the goroutines of the testing package and of earlier fixtures
	tb.Cleanup(func() { goleak.VerifyNone(tb, before) })
}
