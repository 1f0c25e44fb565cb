package conditions

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

func TestDecide(t *testing.T) {
	type tenant = shard.TenantStatus
	now := time.Now()
	failing := []shard.PartStatus{{Name: "a", Error: "x"}, {Name: "b"}, {Name: "c", Error: "y"}}
	active := &corev1.NamespaceCondition{Status: corev1.ConditionTrue, Reason: "Active"}
	unwell := func(reason, message string, failure bool) decision {
		return decision{action: set, status: corev1.ConditionFalse, reason: reason, message: message, failure: failure}
	}
	for name, c := range map[string]struct {
		tenant *tenant
		have   *corev1.NamespaceCondition
		want   decision
	}{
		"active":            {&tenant{Phase: shard.Active}, nil, decision{action: set, status: corev1.ConditionTrue, reason: "Active"}},
		"already said":      {&tenant{Phase: shard.Active}, active, decision{status: corev1.ConditionTrue, reason: "Active"}},
		"degraded":          {&tenant{Phase: shard.Active, Parts: failing}, active, unwell("Degraded", "a: x; c: y", true)},
		"failed":            {&tenant{Phase: shard.Failed, Parts: failing}, active, unwell("Failed", "a: x; c: y", true)},
		"restart":           {&tenant{Phase: shard.Registering}, active, decision{}},
		"quick join":        {&tenant{Phase: shard.Registering, Since: now}, nil, decision{again: now.Add(announceAfter)}},
		"slow join":         {&tenant{Phase: shard.Registering, Since: now.Add(-announceAfter)}, nil, unwell("Registering", "", false)},
		"waiting":           {&tenant{Phase: shard.Registering, Waiting: "a CRD"}, nil, unwell("Registering", "waiting for a CRD", false)},
		"hand-over":         {&tenant{Phase: shard.Deregistering, Reason: part.Moved, Parts: failing}, active, decision{}},
		"shutdown":          {&tenant{Phase: shard.Deregistering, Reason: part.Shutdown}, active, decision{}},
		"deselected":        {&tenant{Phase: shard.Deregistering, Reason: part.Deselected}, active, decision{action: remove}},
		"cannot leave":      {&tenant{Phase: shard.Deregistering, Reason: part.Deselected, Parts: failing}, active, unwell("Deregistering", "a: x; c: y", true)},
		"gone":              {nil, active, decision{action: remove}},
		"nothing to remove": {nil, nil, decision{}},
	} {
		assert.Equal(t, c.want, decide(c.tenant, false, c.have, now), name)
	}
	assert.Zero(t, decide(nil, true, active, now), "a selected namespace keeps its condition until it has joined")
}

func TestALongMessageIsCutToValidText(t *testing.T) {
	parts := []shard.PartStatus{{Name: "a", Error: strings.Repeat("é", maxMessage)}}
	message := decide(&shard.TenantStatus{Phase: shard.Failed, Parts: parts}, true, nil, time.Now()).message
	assert.True(t, utf8.ValidString(message))
	assert.Len(t, message, maxMessage+len("..."))
}
