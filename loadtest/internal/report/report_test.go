package report

import (
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var value = Column[float64]{Title: "Value", Digits: 1, Of: func(run float64) float64 { return run }}

func TestMedianAndWorst(t *testing.T) {
	var results Results[float64]
	for _, run := range []float64{9, 1, 2} {
		results.Add("a", run)
	}
	assert.Equal(t, 2.0, results.Median("a", value))
	results.Add("a", 3)
	assert.Equal(t, 2.5, results.Median("a", value))
	assert.Equal(t, 9.0, results.Worst("a", value))
}

func TestRowWithAnUnfinishedRunIsShownButGivesNoFigure(t *testing.T) {
	var results Results[float64]
	results.Add("slow", 7)
	results.AddUnfinished("slow")
	results.AddUnfinished("stuck")

	for _, row := range []string{"slow", "stuck", "absent"} {
		assert.True(t, math.IsNaN(results.Median(row, value)), row)
		assert.True(t, math.IsNaN(results.Worst(row, value)), row)
	}
	var out strings.Builder
	results.Print(&Sheet{Out: &out}, value)
	assert.Regexp(t, `slow.* 7\.0 .*1 of 2`, out.String())
	assert.Regexp(t, `stuck.* - .*did not finish`, out.String())
}

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		target             Target
		judgeCosts, passes bool
	}{
		"at the limit":              {Target{Value: 1, Max: 1, Cost: true}, true, true},
		"cost over the limit":       {Target{Value: 2, Max: 1, Cost: true}, true, false},
		"unjudged cost":             {Target{Value: 2, Max: 1, Cost: true}, false, true},
		"count is always judged":    {Target{Value: 2, Max: 1}, false, false},
		"unjudged cost has no data": {Target{Value: math.NaN(), Max: 1, Cost: true}, false, false},
	} {
		assert.Equal(t, c.passes, (&Sheet{Out: io.Discard, JudgeCosts: c.judgeCosts}).Judge([]Target{c.target}) == nil, name)
	}
}

func TestRatioNeedsAPeerThatRan(t *testing.T) {
	var results Results[float64]
	results.Add("ours", 3)
	results.AddUnfinished("stuck")
	results.AddUnfinished("slow")
	results.Add("slow", 4)
	verdict := func(row string, peers ...string) string {
		return results.Ratio(row, value, 0.5, "the peer", peers...).verdict(true)
	}
	assert.Equal(t, missed, verdict("ours", "stuck", "slow"), "the peer's finished run counts")
	assert.Equal(t, noRatio, verdict("ours", "stuck"))
	assert.Equal(t, noData, verdict("ours", "slow", "absent"))
	assert.Equal(t, noData, verdict("stuck", "stuck"), "our own failure is never excused")
}

func TestFilesAreWrittenEvenIfATargetFails(t *testing.T) {
	var results Results[float64]
	results.Add("a & b", 7)
	results.AddUnfinished("stuck")
	sheet := &Sheet{Scenario: "trial", Out: io.Discard, Folder: filepath.Join(t.TempDir(), "new")}
	sheet.Describe("%d cores", 2)
	results.Print(sheet, value)
	require.Error(t, sheet.Judge(results.AtMost("stuck", 1, value)))

	data, err := os.ReadFile(filepath.Join(sheet.Folder, "trial.json"))
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"scenario": "trial", "conditions": ["2 cores"],
		"tables": [{"columns": ["Value"], "rows": [
			{"name": "a & b", "finished": 1, "unfinished": 0, "cells": [{"median": 7, "runs": [7]}]},
			{"name": "stuck", "finished": 0, "unfinished": 1, "cells": [{"median": null}]}]}],
		"targets": [{"name": "stuck: value", "value": null, "max": 1, "verdict": "NO DATA"}]}`, string(data))
	chart, err := os.ReadFile(filepath.Join(sheet.Folder, "trial.svg"))
	require.NoError(t, err)
	for _, text := range []string{"a &amp; b", "7.0", "did not finish"} {
		assert.Contains(t, string(chart), text)
	}
}
