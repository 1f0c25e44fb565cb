// Package releasetest holds this tree to what the last release promised. "make compat" runs
// the TestCompat tests, which compare the two APIs and commands. "make test-upgrade" runs the
// rest, which hand a cluster from the released daemon to this one.
package releasetest
