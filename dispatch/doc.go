// Package dispatch is the machinery of a shard: a loop over keys, lanes of
// bounded workers, and the pace of retries. It knows nothing of Kubernetes.
// Programs use it through package tenantry.
//
// This is the engine, which may change in any release. No program needs to import it.
package dispatch
