package feed

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenantry/tenantry/internal/kube/client"
)

const (
	// The server tries each range on each object, and rangesPerSend of those tries cost as much as sending it.
	// A filter is used while its tries and what it lets through cost at most worthwhile of sending all.
	rangesPerSend = 250
	worthwhile    = 0.7
	// firstStrays is how many unwanted events a watch takes before its filter is worked out again.
	firstStrays = 16

	hashEnd = "0x10000000000000000"
	// everything lets all through. A server that has the filter confirms it in its answer.
	everything = "shardRange(object.metadata.uid,'0x0000000000000000','" + hashEnd + "')"
)

// filters is what is known of the server's ShardedListAndWatch.
type filters struct {
	served, refused atomic.Bool
	namespaces      atomic.Int64 // in the cluster
}

func (f *filters) count(event watch.EventType) {
	if event == watch.Added {
		f.namespaces.Add(1)
	}
	if event == watch.Deleted {
		f.namespaces.Add(-1)
	}
}

// Filters reports whether the server is known to filter by namespace.
func (e *Env) Filters() bool { return e.filters.served.Load() && !e.filters.refused.Load() }

// MayNarrow reports whether a filter for that many of the cluster's namespaces could pay.
func (e *Env) MayNarrow(wanted int) bool {
	return e.pays(wanted, wanted, int(e.filters.namespaces.Load()))
}

func (e *Env) pays(ranges, through, of int) bool {
	return e.Filters() && of > 0 && float64(through)/float64(of)+float64(ranges)/rangesPerSend <= worthwhile
}

// Only returns the filter for these namespaces, or none if it would not pay.
func (e *Env) Only(namespaces []string) string {
	if !e.MayNarrow(len(namespaces)) {
		return ""
	}
	var ranges []string
	for _, hash := range hashes(append(namespaces[:len(namespaces):len(namespaces)], "-")) { // no namespace, so that there is a range
		ranges = append(ranges, span(hash, hash))
	}
	return strings.Join(ranges, "||")
}

// Except returns the filter for all but some of the namespaces that have objects, or none if it would not pay.
func (e *Env) Except(namespaces []string, of int) string {
	if !e.pays(len(namespaces)+1, of-len(namespaces), of) {
		return ""
	}
	var ranges []string
	from := uint64(0)
	for _, hash := range hashes(namespaces) {
		if hash > from {
			ranges = append(ranges, span(from, hash-1))
		}
		from = hash + 1
	}
	return strings.Join(append(ranges, span(from, math.MaxUint64)), "||")
}

func hashes(namespaces []string) []uint64 {
	all := make([]uint64, len(namespaces))
	for i, name := range namespaces {
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(name))
		all[i] = hash.Sum64()
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func span(first, last uint64) string {
	end := hashEnd
	if last < math.MaxUint64 {
		end = fmt.Sprintf("0x%016x", last+1)
	}
	return fmt.Sprintf("shardRange(object.metadata.namespace,'0x%016x','%s')", first, end)
}

// filtered sends a request with a filter, and again without if that may be why it failed. If that
// helps, something on the way refuses filters, as a gateway does a long URL, and no more are sent.
func (e *Env) filtered(filter string, send func(filter string) error) error {
	if e.filters.refused.Load() {
		filter = ""
	}
	err := send(filter)
	if err == nil || filter == "" || !mayRefuseFilter(err, filter == everything) {
		return err
	}
	if err = send(""); err == nil {
		e.filters.refused.Store(true)
	}
	return err
}

// mayRefuseFilter takes the short filter, which every process sends, to be refused only by a verdict on the request's form.
func mayRefuseFilter(err error, short bool) bool {
	switch code := client.Code(err); code {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong, http.StatusRequestHeaderFieldsTooLarge:
		return true
	default: // HTTP/2 refuses a large header by ending the stream
		return !short && !errors.Is(err, ErrStalled) && !errors.Is(err, context.Canceled) && (code == 0 || code == http.StatusBadGateway)
	}
}

// Refilter has the watch opened again from where it is, after a new call of the query's Filter.
func (f *Feed) Refilter() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refilter = true; f.current != nil {
		f.current.cancel(errReload)
	}
}

// Stray is for a sink that got an event which a new filter might spare it. It is called from the sink's Event.
func (f *Feed) Stray() {
	if f.strays++; f.strays >= firstStrays<<f.futile && f.env.Filters() {
		f.strays, f.futile = 0, min(f.futile+1, 20)
		f.Refilter()
	}
}

// chooseFilter is for a watch.
func (f *Feed) chooseFilter() string {
	f.mu.Lock()
	f.refilter = false
	f.mu.Unlock()
	filter := f.query.filter(false)
	if filter != f.filter {
		f.futile = 0
	}
	f.filter = filter
	return filter
}
