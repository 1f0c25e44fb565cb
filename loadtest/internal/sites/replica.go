package sites

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"time"

	"github.com/tenantry/tenantry/internal/localcluster"
)

// A Design is how the operator runs. It is the flag that chooses it.
type Design string

// The designs.
const (
	Stock  Design = "--stock" // controller-runtime's own cache and queue, with leader election
	Shared Design = "--share"
)

// An Order replaces the one before it.
type Order struct {
	Repeat   string // the Sites of this name are reconciled again and again
	Flood    string // this tenant gets Requests requests at once
	Requests int
}

type replica struct {
	id      int
	child   *localcluster.Process
	orders  *json.Encoder
	answers chan int
}

// Grow starts n more processes, and waits until each has its share and every Site is reconciled.
func (w *World) Grow(ctx context.Context, design Design, n int) error {
	began := time.Now()
	for range n {
		if err := w.launch(design); err != nil {
			return err
		}
	}
	// Each tenant has two Sites and their two pages. No process has much over its share once the shards have settled.
	all := 4 * len(w.Tenants)
	err := w.await(ctx, "the processes have shared the tenants", func(ctx context.Context) (bool, error) {
		counts, err := w.order(ctx, w.last)
		total := 0
		for i, count := range counts {
			total += count
			if count == 0 || w.replicas[i].id > w.started-n && !w.hasWorked(w.replicas[i].id, began) {
				return false, err
			}
		}
		return total >= all && total <= all+len(counts)*strays, err
	})
	if err != nil || w.last.Repeat != "" {
		return err
	}
	return w.await(ctx, "the processes are idle", func(context.Context) (bool, error) {
		return w.Count(time.Now().Add(-time.Second), time.Now()) == 0, nil
	})
}

// strays allows for the ConfigMaps of Kubernetes itself, which the stock cache holds too.
const strays = 3

func (w *World) launch(design Design) error {
	w.started++
	r := &replica{id: w.started, answers: make(chan int, 1)}
	cmd := exec.Command(w.program, string(design), "--kubeconfig", w.kubeconfig, "--lease-namespace", home, "--lease-duration", w.load.Lease.String(),
		"--workers", strconv.Itoa(w.load.Workers), "--measure", w.load.Wait.String())
	// Given an io.Pipe, exec copies all of the output before it reports the child's end.
	output, childOutput := io.Pipe()
	cmd.Stdout = childOutput
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if r.child, err = w.Cluster.Spawn(fmt.Sprint("operator-", r.id), cmd); err != nil {
		return err
	}
	r.orders, w.replicas = json.NewEncoder(input), append(w.replicas, r)
	w.readers.Go(func() {
		<-r.child.Done()
		_ = childOutput.Close() // never fails
	})
	w.readers.Go(func() {
		for lines := json.NewDecoder(output); ; {
			var line struct {
				span
				Cached *int
			}
			if lines.Decode(&line) != nil {
				_, _ = io.Copy(io.Discard, output) // returns when the process has ended
				return
			}
			if line.Cached != nil {
				r.answers <- *line.Cached
			} else {
				line.replica = r.id
				w.add(line.span)
			}
		}
	})
	return nil
}

// Order gives every process an order, and returns the most objects that one of them caches.
func (w *World) Order(ctx context.Context, o Order) (most int, err error) {
	ctx, cancel := context.WithTimeout(ctx, w.load.Timeout)
	defer cancel()
	w.last = Order{Repeat: o.Repeat}
	counts, err := w.order(ctx, o)
	for _, count := range counts {
		most = max(most, count)
	}
	return most, err
}

func (w *World) order(ctx context.Context, o Order) (cached []int, err error) {
	for _, r := range w.replicas {
		if err := r.orders.Encode(o); err != nil {
			return nil, r.child.Explain(err)
		}
		select {
		case count := <-r.answers:
			cached = append(cached, count)
		case <-r.child.Done():
			return nil, r.child.Explain(errors.New("ended before it answered"))
		case <-ctx.Done():
			return nil, r.child.Explain(context.Cause(ctx))
		}
	}
	return cached, nil
}

func (w *World) takeOldest() *localcluster.Process {
	oldest := w.replicas[0]
	w.replicas = w.replicas[1:]
	return oldest.child
}

// TerminateOldest sends SIGTERM, and fails unless the exit is clean.
func (w *World) TerminateOldest() error { return w.takeOldest().Terminate(w.load.Timeout) }

// KillOldest sends SIGKILL.
func (w *World) KillOldest() error {
	w.takeOldest().Kill()
	return nil
}

// StopAll terminates every process.
func (w *World) StopAll() (err error) {
	for len(w.replicas) > 0 {
		err = errors.Join(err, w.TerminateOldest())
	}
	w.last = Order{}
	return err
}
