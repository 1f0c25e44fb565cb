// Package plan decides what provisioning does. It has no client, no clock and no goroutine.
//
//	config + Namespace ─ Render ─▶ Want ─┐
//	                                     ├─ Make ─▶ steps ─▶ Gate ─▶ Cluster.Do
//	watch ───────────── Observe ─▶ Live ─┘
//
// Joining, repairing, pruning, leaving and sweeping are one plan with different inputs.
// [Settle] plans and writes by turns until nothing is left to do. Every delete passes the
// [Gate], which remembers only what is in the [Record].
package plan
