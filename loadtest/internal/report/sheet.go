package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
)

// A Sheet is one scenario's report. It prints each piece as it comes, and saves them
// all with the verdict.
type Sheet struct {
	Scenario string
	Out      io.Writer
	Folder   string // gets <Scenario>.json and <Scenario>.svg, unless it is empty
	// Without JudgeCosts a cost may exceed its limit, but must still have been measured.
	JudgeCosts bool

	conditions []string
	tables     []figures
}

// A number is null in JSON if it was not measured.
type number float64

func (n number) known() bool { return !math.IsNaN(float64(n)) && !math.IsInf(float64(n), 0) }

func (n number) MarshalJSON() ([]byte, error) {
	if !n.known() {
		return []byte("null"), nil
	}
	return json.Marshal(float64(n))
}

type judged struct {
	Name    string  `json:"name"`
	Value   number  `json:"value"`
	Max     float64 `json:"max"`
	Verdict string  `json:"verdict"`
}

// Describe says what the figures were measured on.
func (s *Sheet) Describe(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	s.conditions = append(s.conditions, strings.Split(text, "\n")...)
	fmt.Fprintln(s.Out, text)
}

func (s *Sheet) add(t figures) {
	fmt.Fprintln(s.Out, t.render())
	for i, title := range t.Columns {
		t.Columns[i] = oneLine(title)
	}
	s.tables = append(s.tables, t)
}

// Judge prints a verdict for each target and saves the sheet. It fails if a target is
// missed or lacks data.
func (s *Sheet) Judge(targets []Target) error {
	var verdicts []judged
	failed := 0
	for _, target := range targets {
		j := judged{target.Name, number(target.Value), target.Max, target.verdict(s.JudgeCosts)}
		switch j.Verdict {
		case missed, noData:
			failed++
		case noRatio:
			j.Value = number(math.NaN())
		}
		verdicts = append(verdicts, j)
		fmt.Fprintf(s.Out, "%-10s  %s: %s\n", j.Verdict, target.Name, target.explain(j.Verdict))
	}
	err := s.save(verdicts)
	if err != nil {
		err = fmt.Errorf("cannot save the results in %s: %w", s.Folder, err)
	}
	if failed > 0 {
		return errors.Join(fmt.Errorf("%d of %d targets were missed or lack data", failed, len(targets)), err)
	}
	return err
}

func (s *Sheet) save(verdicts []judged) error {
	if s.Folder == "" {
		return nil
	}
	data, err := json.MarshalIndent(struct {
		Scenario   string    `json:"scenario"`
		Conditions []string  `json:"conditions"`
		Tables     []figures `json:"tables,omitempty"`
		Targets    []judged  `json:"targets"`
	}{s.Scenario, s.conditions, s.tables, verdicts}, "", "  ")
	if err == nil {
		err = os.MkdirAll(s.Folder, 0o750)
	}
	path := filepath.Join(s.Folder, s.Scenario)
	if err == nil {
		err = os.WriteFile(path+".json", append(data, '\n'), 0o600)
	}
	if err != nil || len(s.tables) == 0 {
		return err
	}
	chart, err := s.tables[0].chart()
	if err != nil {
		return err
	}
	return os.WriteFile(path+".svg", chart, 0o600)
}
