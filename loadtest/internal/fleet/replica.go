package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tenantry/tenantry/internal/localcluster"
)

// A Replica is the scenario's end of one process. It takes one call at a time.
type Replica struct {
	Name string

	fleet    *Fleet
	child    *localcluster.Process
	orders   *json.Encoder
	gone     chan struct{} // closed once its last event is in the journal
	answers  chan int
	shards   atomic.Int64
	ready    atomic.Bool
	killedAt atomic.Pointer[time.Time]
	pausedAt time.Time
	order    order
}

// Start runs this program again as a replica.
func (f *Fleet) Start(opts Options) (*Replica, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	f.started++
	r := &Replica{Name: fmt.Sprintf("%s-%d", f.name, f.started), fleet: f, gone: make(chan struct{}), answers: make(chan int, 1)}
	// Given an io.Pipe, exec copies all of the output before it reports the child's end.
	output, childOutput := io.Pipe()
	cmd := exec.Command(self, Command)
	cmd.Stdout = childOutput
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	r.child, err = f.world.Cluster.Spawn(r.Name, cmd)
	if err != nil {
		return nil, err
	}
	f.world.running.Go(func() {
		<-r.child.Done()
		_ = childOutput.Close() // never fails
	})
	f.world.running.Go(func() { r.read(output) })
	r.orders = json.NewEncoder(input)
	if err := r.orders.Encode(spec{Options: opts, Identity: r.Name, Kubeconfig: f.kubeconfig, Config: f.config, Adopt: f.adopt}); err != nil {
		return nil, r.child.Explain(err)
	}
	return r, nil
}

func (r *Replica) read(output io.Reader) {
	defer close(r.gone)
	for events := json.NewDecoder(output); ; {
		e := Event{Replica: r.Name}
		if events.Decode(&e) != nil {
			break
		}
		r.fleet.Journal.add(e)
		switch e.Kind {
		case owns:
			r.shards.Store(int64(e.N))
		case ready:
			r.ready.Store(true)
		case counted:
			r.answers <- e.N
		default:
		}
	}
	_, _ = io.Copy(io.Discard, output) // returns when the process has ended
	end := time.Now()
	if killed := r.killedAt.Load(); killed != nil {
		end = *killed
	}
	r.fleet.Journal.died(r.Name, end)
}

// Cached returns how many objects the replica holds in memory.
func (r *Replica) Cached(ctx context.Context) (int, error) {
	if err := r.orders.Encode(r.order); err != nil {
		return 0, r.child.Explain(err)
	}
	select {
	case n := <-r.answers:
		return n, nil
	case <-r.gone:
		return 0, r.child.Explain(errors.New("ended before it answered"))
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

// Cut cuts the replica off from the API server, or connects it again.
func (r *Replica) Cut(ctx context.Context, cut bool) error {
	r.order.Cut = cut
	_, err := r.Cached(ctx)
	return err
}

// Hang makes the Worker's Remove of one tenant block for ever.
func (r *Replica) Hang(ctx context.Context, tenant string) error {
	r.order.Hang = tenant
	_, err := r.Cached(ctx)
	return err
}

// Terminate sends SIGTERM and waits for the end. It fails unless the exit is clean.
func (r *Replica) Terminate() error {
	err := r.child.Terminate(r.fleet.world.Drain + 10*time.Second)
	<-r.gone
	return err
}

// Kill sends SIGKILL and waits for the end.
func (r *Replica) Kill() {
	r.killedAt.Store(new(time.Now()))
	r.child.Kill()
	<-r.gone
}

// Pause sends SIGSTOP.
func (r *Replica) Pause() error {
	r.pausedAt = time.Now()
	return r.child.Signal(syscall.SIGSTOP)
}

// Resume sends SIGCONT, and waits until the replica has ended its old memberships and
// every write that it held has been sent. Only then does it count as running again.
func (r *Replica) Resume(ctx context.Context) error {
	journal := &r.fleet.Journal
	epoch := journal.highestEpoch()
	if err := r.child.Signal(syscall.SIGCONT); err != nil {
		return err
	}
	err := Await(ctx, func() error {
		if slices.ContainsFunc(journal.memberships(r.Name), func(s span) bool { return s.epoch <= epoch }) {
			return fmt.Errorf("%s keeps tenants from before its pause", r.Name)
		}
		if held, late := r.Events(func(e Event) bool { return e.Kind == Held }), r.Events(func(e Event) bool { return e.Late }); len(late) < len(held) {
			return fmt.Errorf("%s has sent %d of %d held writes", r.Name, len(late), len(held))
		}
		return nil
	})
	journal.paused(pause{replica: r.Name, from: r.pausedAt, to: time.Now(), epoch: epoch})
	return err
}

// Events returns those of the replica's events that pass a test.
func (r *Replica) Events(test func(Event) bool) []Event {
	return r.fleet.Journal.Events(time.Time{}, func(e Event) bool { return e.Replica == r.Name && test(e) })
}

// Shards returns how many shards the replica owns.
func (r *Replica) Shards() int { return int(r.shards.Load()) }

// Tenants returns the steady tenants that the replica serves, in order.
func (r *Replica) Tenants() (tenants []string) {
	for _, s := range r.fleet.Journal.memberships(r.Name) {
		if s.served && r.fleet.Steady(s.tenant) {
			tenants = append(tenants, s.tenant)
		}
	}
	slices.Sort(tenants)
	return tenants
}

// Logged reports whether one line of the replica's log has all the texts.
func (r *Replica) Logged(texts ...string) (bool, error) {
	log, err := os.ReadFile(r.child.LogPath())
	return slices.ContainsFunc(strings.Split(string(log), "\n"), func(line string) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) })
	}), err
}
