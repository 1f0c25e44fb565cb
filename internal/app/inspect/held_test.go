package inspect

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

func holding() Record {
	swept := policy.Hold{Count: 2, Cause: policy.MassDeparture}
	return Record{Component: "shop", Namespace: "ops", Record: &policy.Record{
		Suspicion: "5 of 6 are gone\x1b[2J",
		Held:      map[string]policy.Hold{"a": swept, "b": swept, "c": swept, "d": swept, "e": swept, "f": {Count: 1, Cause: policy.OverBudget}},
	}}
}

func TestStatusSumsHeldDeletionsByCause(t *testing.T) {
	status := Stored{Records: []Record{holding(), {Component: "idle", Record: &policy.Record{}}}}.Status()
	require.Len(t, status.Components, 1, "a record alone makes a component only while it holds something")
	require.Len(t, status.Components[0].Held, 2)
	assert.Equal(t, map[string]int{"a": 2, "b": 2, "c": 2, "d": 2, "e": 2}, status.Components[0].Held[1].Namespaces)
	text := printed(Printer.Status, status, false)
	assert.Regexp(t, `shop +1 +f +ops +more deletions .*"tenantry approve"\n`, text)
	assert.Regexp(t, `shop +10 +a, b, c and 2 more +ops +5 of 6 are gone\\x1b`, text)
}

func TestExplanationHasOnlyItsOwnHeldDeletions(t *testing.T) {
	explain := func(ns corev1.Namespace) string {
		return printed(Printer.Explanation, Stored{Namespaces: []corev1.Namespace{ns}, Records: []Record{holding()}}.Explain(nil), false)
	}
	assert.Regexp(t, `(?s)is a tenant.*Held deletions: +1, by shop.*maxDeletes`, explain(namespace("f", "shop", "Active", "")))
	assert.Regexp(t, `(?s)is not a tenant.*Held deletions: +2, by shop.*5 of 6`, explain(corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "a"}}))
	assert.NotContains(t, explain(namespace("g", "shop", "Active", "")), "Held")
}

func TestApprovalGivesTheCausesAndAsksForNoApproval(t *testing.T) {
	text := printed(Printer.Approval, holding(), false)
	assert.Regexp(t, `shop +1 +f +more deletions .* allows\nshop +10 +a, b, c and 2 more +5 of 6`, text)
	assert.NotContains(t, text, "tenantry approve")
}
