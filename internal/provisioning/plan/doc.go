// Package plan compares what a namespace should have with what it has, and returns steps.
// It has no client, no clock and no goroutine, and changes none of its input.
//
//	config + Namespace ─ Render ─▶ Want ─┐
//	                                     ├─ Make ─▶ steps
//	watch ───────────── Observe ─▶ Live ─┘
//
// Joining, repairing, pruning, leaving and sweeping are one plan with different inputs.
package plan
