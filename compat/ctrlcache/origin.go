package ctrlcache

import (
	"runtime"
	"slices"

	toolscache "k8s.io/client-go/tools/cache"
)

// An origin says which replicas have a request.
type origin bool

const (
	fromThisReplica  origin = false
	fromEveryReplica origin = true
)

// originOfCall tells a request that comes from an event of the cache, which every replica has, from one of
// any other source. controller-runtime gives every source the same queue and passes nothing along, but a
// handler runs on the goroutine that delivers the event. If in doubt, a request is taken for this replica's alone.
func originOfCall() origin {
	var stack [48]uintptr
	return origin(slices.Contains(stack[:runtime.Callers(2, stack[:])], deliveryFrame))
}

// deliver is the frame that originOfCall looks for.
//
//go:noinline
func deliver(event func()) { event() }

var deliveryFrame = func() uintptr {
	var stack [1]uintptr
	deliver(func() { runtime.Callers(2, stack[:]) })
	return stack[0]
}()

// common is a controller's handler of events that every replica gets.
type common struct {
	handler toolscache.ResourceEventHandler
}

func (c common) OnAdd(object any, initial bool) { deliver(func() { c.handler.OnAdd(object, initial) }) }
func (c common) OnUpdate(old, object any)       { deliver(func() { c.handler.OnUpdate(old, object) }) }
func (c common) OnDelete(object any)            { deliver(func() { c.handler.OnDelete(object) }) }
