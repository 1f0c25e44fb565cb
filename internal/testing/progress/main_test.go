package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestReportHidesOnlyWhatPassed(t *testing.T) {
	var out strings.Builder
	r := &report{out: &out, running: map[string][]event{}}
	r.read(strings.NewReader(`{"Action":"build-output","Output":"does not compile\n"}
{"Action":"run","Package":"m/slow","Test":"TestSlow"}
{"Action":"output","Package":"m/a","Test":"TestGood","Output":"chatter\n"}
{"Action":"output","Package":"m/a","Test":"TestBad","Output":"wrong\n"}
{"Action":"pass","Package":"m/a","Test":"TestGood"}
{"Action":"fail","Package":"m/a","Test":"TestBad"}
{"Action":"output","Package":"m/a","Test":"TestUnfinished","Output":"panic\n"}
{"Action":"output","Package":"m/a","Output":"FAIL m/a\n"}
{"Action":"fail","Package":"m/a"}
`))
	r.status(time.Minute)
	assert.Equal(t, "does not compile\nwrong\npanic\nFAIL m/a\n... 1m0s: 1 tests passed and 1 failed so far; running slow\n", out.String())
}

func TestFailingCommandFails(t *testing.T) {
	assert.Error(t, run([]string{"false", "test"}))
	assert.NoError(t, run([]string{"true", "test"}))
}
