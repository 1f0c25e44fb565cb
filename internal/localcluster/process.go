package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// janitorScript waits for its input to close, which the kernel does however the
// parent ends, then removes the folder and kills the group that it leads. Unlike
// a parent-death signal, this also works on macOS and also clears the folder.
const janitorScript = `read -r _; command -p rm -rf -- "$1"; kill -s KILL 0`

// A group is a temporary folder and the processes that use it. They are kept out of
// the terminal's process group, so that Ctrl-C reaches only the parent, which then
// stops them in order.
type group struct {
	dir      string
	janitor  *exec.Cmd
	lifeline io.Closer

	mu        sync.Mutex // guards processes and closed
	processes []*Process
	closed    bool
}

func newGroup() (*group, error) {
	dir, err := os.MkdirTemp("", "tenantry-cluster-")
	if err != nil {
		return nil, err
	}
	g := &group{dir: dir, janitor: exec.Command("/bin/sh", "-c", janitorScript, "tenantry-janitor", dir)}
	g.janitor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if g.lifeline, err = g.janitor.StdinPipe(); err == nil {
		err = g.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return g, nil
}

func (g *group) spawn(name string, cmd *exec.Cmd) (*Process, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil, fmt.Errorf("cannot start %s: the cluster is stopped", name)
	}
	log, err := os.CreateTemp(g.dir, name+"-*.log")
	if err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", name, err)
	}
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.janitor.Process.Pid}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", name, err)
	}
	p := &Process{name: name, cmd: cmd, log: log.Name(), done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
	}()
	g.processes = append(g.processes, p)
	return p, nil
}

// close kills the processes outright: their data is thrown away in any case.
func (g *group) close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil
	}
	g.closed = true
	for _, p := range slices.Backward(g.processes) {
		p.Kill()
	}
	err := errors.Join(os.RemoveAll(g.dir), g.lifeline.Close())
	_ = g.janitor.Wait() // it always ends by its own signal
	return err
}

func (g *group) path(name string) string { return filepath.Join(g.dir, name) }

// A Process is a child that cannot outlive its cluster.
type Process struct {
	name string
	cmd  *exec.Cmd
	log  string
	done chan struct{}
	err  error // set before done closes
}

// Done closes when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// LogPath names the file that takes the process's output, until the cluster stops.
func (p *Process) LogPath() string { return p.log }

// Signal sends the process a signal.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Kill sends SIGKILL and waits for the end. It does nothing to a process that has ended.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}

// Terminate sends SIGTERM and waits for the end. It fails if the process exits
// with an error, or has to be killed because it outstays the grace period.
func (p *Process) Terminate(grace time.Duration) error {
	_ = p.Signal(syscall.SIGTERM) // fails only if it has ended
	select {
	case <-p.done:
	case <-time.After(grace):
		p.Kill()
		return p.Explain(fmt.Errorf("still running %s after SIGTERM", grace))
	}
	if p.err != nil {
		return p.Explain(p.err)
	}
	return nil
}

// Explain adds the process's name and the end of its log to err.
func (p *Process) Explain(err error) error {
	log, _ := os.ReadFile(p.log) // the error is worth having without the log
	if len(log) == 0 {
		return fmt.Errorf("%s: %w", p.name, err)
	}
	return fmt.Errorf("%s: %w; its log ends:\n%s", p.name, err, tail(string(log)))
}

// Await polls check until it returns nil. It gives up when the process ends, ctx
// ends or the timeout passes, and then reports what check last said.
func (p *Process) Await(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, timeout, true, func(ctx context.Context) (bool, error) {
		select {
		case <-p.done:
			return false, fmt.Errorf("ended early (%s)", p.cmd.ProcessState)
		default:
		}
		err := check(ctx)
		if last == nil || ctx.Err() == nil {
			last = err
		}
		return err == nil, nil
	})
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case wait.Interrupted(err):
		return p.Explain(fmt.Errorf("gave up after %s: %w", timeout, last))
	default:
		return p.Explain(err)
	}
}

// tail returns the last lines of a log, indented and cut to a readable width.
func tail(log string) string {
	const maxLines, maxWidth = 15, 400
	lines := strings.Split(strings.TrimSpace(log), "\n")
	lines = lines[max(0, len(lines)-maxLines):]
	for i, line := range lines {
		lines[i] = "    " + line[:min(len(line), maxWidth)]
	}
	return strings.Join(lines, "\n")
}
