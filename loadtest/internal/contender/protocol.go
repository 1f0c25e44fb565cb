package contender

import (
	"time"

	"github.com/tenantry/tenantry/loadtest/internal/probe"
)

// Command is the argument that makes the load test's program run Serve.
const Command = "contender"

// The scenario writes a Spec, and then one order at a time, each on a line. The
// contender answers each order with a reply. It exits when an order fails, with the
// reason in its log, and when its input closes.
type order string

const (
	orderStart    order = "start"
	orderMeasure  order = "measure"
	orderStatus   order = "status"
	orderArrivals order = "arrivals"
	orderJoins    order = "joins"
	orderPulse    order = "pulse"
	orderReset    order = "reset"
	orderRelease  order = "release"
	orderCut      order = "cut"
	orderUseSome  order = "use some"
	orderUseAll   order = "use all"
)

type reply struct {
	Sync     time.Duration   `json:",omitzero"`
	Usage    Usage           `json:",omitzero"`
	Status   Status          `json:",omitzero"`
	Arrivals []probe.Arrival `json:",omitzero"`
	Joins    []Join          `json:",omitzero"`
	Pulse    Pulse           `json:",omitzero"`
}

// A Pulse is the little that can be asked of a contender without adding to its costs.
type Pulse struct {
	CPU      time.Duration // since its process began
	Arrivals int           // that Arrivals would return
}
