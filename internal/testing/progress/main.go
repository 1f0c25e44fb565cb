// Command progress runs the "go test" command in its arguments, and shows how far it has come.
// Left alone, go test prints packages in order, and so is silent for as long as a slow one runs.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// talkative matches the flags with which a user asks for go test's own output.
var talkative = regexp.MustCompile(`^--?(test\.)?(v|json|bench|list|fuzz)(=|$)`)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "go test:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 2 {
		return fmt.Errorf("got the arguments %q; give a go test command", args)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stderr = os.Stderr
	if slices.ContainsFunc(args, talkative.MatchString) {
		cmd.Stdout = os.Stdout
		return cmd.Run()
	}
	cmd.Args = slices.Insert(cmd.Args, 2, "-json")
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	r := &report{out: os.Stdout, running: map[string][]event{}}
	go func() {
		began := time.Now()
		for range time.Tick(20 * time.Second) {
			r.status(time.Since(began))
		}
	}()
	r.read(events)
	return cmd.Wait()
}

// An event is a line of "go test -json".
type event struct{ Action, Package, Test, Output string }

type report struct {
	mu             sync.Mutex // guards the fields below
	out            io.Writer
	running        map[string][]event // by package: the output, less that of tests that passed
	passed, failed int
}

func (r *report) read(events io.Reader) {
	lines := bufio.NewReader(events)
	for {
		line, err := lines.ReadBytes('\n')
		var e event
		if json.Unmarshal(line, &e) != nil {
			e = event{Action: "build-output", Output: string(line)}
		}
		r.add(e)
		if err != nil {
			return
		}
	}
}

func (r *report) add(e event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	held := r.running[e.Package]
	switch {
	case e.Action == "build-output":
		fmt.Fprint(r.out, e.Output)
	case e.Action == "output" && !strings.HasPrefix(e.Output, "=== ") && e.Output != "PASS\n":
		r.running[e.Package] = append(held, e)
	case e.Action == "run":
		r.running[e.Package] = held
	case e.Action == "pass" && e.Test != "":
		r.passed++
		r.running[e.Package] = slices.DeleteFunc(held, func(o event) bool { return o.Test == e.Test })
	case e.Action == "fail" && e.Test != "":
		r.failed++
	case e.Test == "" && slices.Contains([]string{"pass", "fail", "skip"}, e.Action):
		for _, o := range held {
			fmt.Fprint(r.out, o.Output)
		}
		delete(r.running, e.Package)
	}
}

func (r *report) status(elapsed time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	doing := "compiling"
	if len(r.running) > 0 {
		doing = "running"
		for _, name := range slices.Sorted(maps.Keys(r.running)) {
			doing += " " + path.Base(name)
		}
	}
	fmt.Fprintf(r.out, "... %s: %d tests passed and %d failed so far; %s\n", elapsed.Round(time.Second), r.passed, r.failed, doing)
}
