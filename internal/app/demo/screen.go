package demo

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

// A screen redraws progress in place on a terminal, and prints it now and then to anything else.
type screen struct {
	out      io.Writer
	terminal bool
	drawn    time.Time // when progress was last shown, or the step began
	lineOpen bool
}

func newScreen(out io.Writer) *screen {
	file, ok := out.(*os.File)
	return &screen{out: out, terminal: ok && term.IsTerminal(int(file.Fd()))}
}

func (s *screen) heading(format string, args ...any) {
	if s.lineOpen {
		fmt.Fprintln(s.out)
	}
	fmt.Fprintf(s.out, format+"\n", args...)
	s.lineOpen, s.drawn = false, time.Now()
}

func (s *screen) detail(format string, args ...any) { s.heading("      "+format, args...) }

func (s *screen) progress(what string, done, all int) {
	interval := 2 * time.Second
	if s.terminal {
		interval = 50 * time.Millisecond
	}
	if done < all && time.Since(s.drawn) < interval {
		return
	}
	if !s.terminal {
		s.detail("%d of %d %s", done, all, what)
		return
	}
	const width = 30
	filled := min(width, width*done/all)
	fmt.Fprintf(s.out, "\r      %s%s %d of %d %s", strings.Repeat("█", filled), strings.Repeat("░", width-filled), done, all, what)
	s.lineOpen, s.drawn = true, time.Now()
}
