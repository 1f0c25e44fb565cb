package report

import (
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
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
	results.Print(&out, value)
	assert.Regexp(t, `slow.* 7\.0 .*1 of 2`, out.String())
	assert.Regexp(t, `stuck.* - .*0 of 1`, out.String())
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
		assert.Equal(t, c.passes, Judge(io.Discard, c.judgeCosts, []Target{c.target}) == nil, name)
	}
}
