// Package releasetest holds this tree to what the releases promised. "make compat" runs the
// TestCompat tests, which compare its API and commands with the current release's. "make
// test-upgrade" runs the rest, which hand a cluster from each release's daemon to this one.
package releasetest
