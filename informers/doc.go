// Package informers serves tenants' objects from shared, filtered watches.
// Programs use it through package tenantry.
//
// An object passes through four parts, each of which imports only those before it:
//
//	internal/receive   watches and loads, still encoded
//	internal/store     decoding, a bucket for each tenant, indexes
//	internal/deliver   a mailbox for each handler and tenant, retries
//	informers          the faces: View, the client-go informer, indexer and listener, and List
//
// This package also joins the other three into a source, and is the only one that sees
// the whole [Env].
//
// The locks of a view, of an informer and of the Env come before those of the other parts,
// whose order is source, handlers, partition, shard. An event or a Get takes only a
// partition's. User code runs here on the caller's goroutine or on a worker, never under a lock.
//
// This is the engine, which may change in any release. No program needs to import it.
package informers
