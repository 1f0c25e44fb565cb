package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAMissedTargetOrAMissingFigureIsNoPass(t *testing.T) {
	good := report{stock: figures{1000, 100, 100, 100, 60, time.Second}, ours: figures{40, 50, 2, 20, 10, time.Second}, churn: churnFigures{joins: 200, before: 40, after: 40}}
	assert.Empty(t, good.misses())
	for name, spoil := range map[string]func(*report){
		"goroutines":    func(r *report) { r.ours.goroutines = 51 },
		"memory":        func(r *report) { r.ours.rssMiB = 61 },
		"requests":      func(r *report) { r.ours.idleRequests = 4 },
		"leak":          func(r *report) { r.churn.after++ },
		"ours missing":  func(r *report) { r.ours.rssMiB = 0 },
		"stock missing": func(r *report) { r.stock.firstRoute = 0 },
	} {
		r := good
		spoil(&r)
		assert.Len(t, r.misses(), 1, name)
	}
}
