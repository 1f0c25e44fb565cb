package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAMissedTargetOrAMissingFigureIsNoPass(t *testing.T) {
	good := report{
		functions: 1, static: figures{1000, 100, 100, 100, time.Second}, dynamic: figures{30, 120, 10, 35, time.Second},
		ours: figures{40, 2, 20, 30, time.Second}, churn: churnFigures{joins: 200, before: 40, after: 40},
	}
	assert.Empty(t, good.misses())
	for name, spoil := range map[string]func(*report){
		"goroutines":             func(r *report) { r.ours.goroutines = 81 },
		"memory against static":  func(r *report) { r.static.anonymousMiB = 70 },
		"memory against dynamic": func(r *report) { r.ours.anonymousMiB = 36 },
		"requests":               func(r *report) { r.ours.idleRequests = 3.1 },
		"leak":                   func(r *report) { r.churn.after++ },
		"stock missing":          func(r *report) { r.dynamic.firstRoute = 0 },
	} {
		r := good
		spoil(&r)
		assert.Len(t, r.misses(), 1, name)
	}
}
