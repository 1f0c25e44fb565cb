package contender

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/tenantry/tenantry/internal/localcluster"
	"github.com/tenantry/tenantry/loadtest/internal/probe"
)

// ErrTimeout means that a contender did not answer by the context's deadline. It has been killed.
var ErrTimeout = errors.New("the contender did not finish in time")

// A Process is the scenario's end of the protocol. It takes one call at a time.
type Process struct {
	child   *localcluster.Process
	output  *os.File
	orders  *json.Encoder
	replies *json.Decoder
}

// Launch runs this program again as a contender, which does nothing until Start.
func Launch(cluster *localcluster.Cluster, spec Spec) (*Process, error) {
	e, err := find(spec.Name)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// StdoutPipe would close when the child ends, perhaps before its last reply is read.
	output, childOutput, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childOutput.Close()

	cmd := exec.Command(self, Command)
	cmd.Env, cmd.Stdout = append(os.Environ(), e.env...), childOutput
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, errors.Join(err, output.Close())
	}
	child, err := cluster.Spawn(Command, cmd)
	if err != nil {
		return nil, errors.Join(err, output.Close())
	}
	p := &Process{child: child, output: output, orders: json.NewEncoder(input), replies: json.NewDecoder(output)}
	if err := p.orders.Encode(spec); err != nil {
		p.Kill()
		return nil, child.Explain(err)
	}
	return p, nil
}

// Start starts the contender, and returns how long it took until it said that it was
// synced and its handlers had seen as many objects as the tenants hold.
func (p *Process) Start(ctx context.Context) (time.Duration, error) {
	answer, err := p.ask(ctx, orderStart)
	return answer.Sync, err
}

// Measure waits until the contender is idle, and returns what it has used.
func (p *Process) Measure(ctx context.Context) (Usage, error) {
	answer, err := p.ask(ctx, orderMeasure)
	return answer.Usage, err
}

// Status returns the contender's state at once.
func (p *Process) Status(ctx context.Context) (Status, error) {
	answer, err := p.ask(ctx, orderStatus)
	return answer.Status, err
}

// Arrivals returns the marked objects that have reached the handlers since the last call.
func (p *Process) Arrivals(ctx context.Context) ([]probe.Arrival, error) {
	answer, err := p.ask(ctx, orderArrivals)
	return answer.Arrivals, err
}

// Joins returns the joins since the last call. The Spec must have Follow.
func (p *Process) Joins(ctx context.Context) ([]Join, error) {
	answer, err := p.ask(ctx, orderJoins)
	return answer.Joins, err
}

// Pulse returns the contender's Pulse at once.
func (p *Process) Pulse(ctx context.Context) (Pulse, error) {
	answer, err := p.ask(ctx, orderPulse)
	return answer.Pulse, err
}

// Reset starts the counts of requests and of CPU time afresh, and the CPU profile too.
func (p *Process) Reset(ctx context.Context) error { return p.tell(ctx, orderReset) }

// Release lets blocked handlers go on.
func (p *Process) Release(ctx context.Context) error { return p.tell(ctx, orderRelease) }

// CutWatches breaks the Spec's FaultShare of the open watches.
func (p *Process) CutWatches(ctx context.Context) error { return p.tell(ctx, orderCut) }

// UseSome has Tenantry list a twentieth of its tenants every second from now on.
func (p *Process) UseSome(ctx context.Context) error { return p.tell(ctx, orderUseSome) }

// UseAll does so for all of them.
func (p *Process) UseAll(ctx context.Context) error { return p.tell(ctx, orderUseAll) }

// Frozen runs do while the process is stopped.
func (p *Process) Frozen(do func() error) error {
	if err := p.child.Signal(syscall.SIGSTOP); err != nil {
		return p.child.Explain(err)
	}
	return errors.Join(do(), p.child.Signal(syscall.SIGCONT))
}

// Kill ends the process, and waits for that.
func (p *Process) Kill() {
	p.child.Kill()
	_ = p.output.Close() // fails only if Kill was called before
}

func (p *Process) tell(ctx context.Context, o order) error {
	_, err := p.ask(ctx, o)
	return err
}

func (p *Process) ask(ctx context.Context, o order) (reply, error) {
	defer context.AfterFunc(ctx, p.Kill)()
	var answer reply
	err := p.orders.Encode(o)
	if err == nil {
		err = p.replies.Decode(&answer)
	}
	switch {
	case err == nil:
		return answer, nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return reply{}, ErrTimeout
	case ctx.Err() != nil:
		return reply{}, ctx.Err()
	default:
		return reply{}, p.child.Explain(fmt.Errorf("no answer to %q: %w", o, err))
	}
}
