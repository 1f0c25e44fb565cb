// Package conditions keeps a component's condition on each tenant's Namespace,
// and waits for the conditions of others.
package conditions

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/shard"
)

const (
	// announceAfter spares a tenant that registers quickly a second write.
	announceAfter = 5 * time.Second
	maxMessage    = 1024
)

// action is what to do with a condition.
type action uint8

const (
	keep action = iota
	set
	remove
)

type decision struct {
	action          action
	status          corev1.ConditionStatus
	reason, message string
	failure         bool      // it raises an Event
	again           time.Time // when time alone changes the decision
}

// decide compares a tenant, nil if there is none, with its condition, nil if it has none.
func decide(t *shard.TenantStatus, selected bool, have *corev1.NamespaceCondition, now time.Time) decision {
	d := desired(t, selected, have, now)
	if d.action == remove && have == nil ||
		d.action == set && have != nil && have.Status == d.status && have.Reason == d.reason && have.Message == d.message {
		d.action = keep
	}
	return d
}

func desired(t *shard.TenantStatus, selected bool, have *corev1.NamespaceCondition, now time.Time) decision {
	if t == nil {
		if selected {
			return decision{}
		}
		return decision{action: remove}
	}
	unwell := func(reason, message string, failure bool) decision {
		if len(message) > maxMessage {
			message = message[:maxMessage] + "..."
		}
		// The text must come back from the server unchanged, or it would be written for ever.
		return decision{action: set, status: corev1.ConditionFalse, reason: reason, message: strings.ToValidUTF8(message, "?"), failure: failure}
	}
	switch failure := failures(t); {
	case t.Reason == part.Moved || t.Reason == part.Shutdown || t.Reason == part.Deleted:
		return decision{}
	case t.Reason != "" && t.Phase == shard.Deregistering && failure != "":
		return unwell("Deregistering", failure, true)
	case t.Reason != "":
		return decision{action: remove}
	case t.Phase == shard.Active && failure == "":
		return decision{action: set, status: corev1.ConditionTrue, reason: "Active"}
	case t.Phase == shard.Active:
		return unwell("Degraded", failure, true)
	case t.Phase == shard.Failed && failure != "":
		return unwell("Failed", failure, true)
	case t.Phase == shard.Discovered, have != nil && have.Status == corev1.ConditionTrue:
		return decision{} // a restart or a hand-over is no news
	case t.Waiting != "":
		return unwell(title(t.Phase), "waiting for "+t.Waiting, false)
	case have != nil:
		return decision{}
	case now.Sub(t.Since) < announceAfter:
		return decision{again: t.Since.Add(announceAfter)}
	}
	return unwell(title(t.Phase), "", false)
}

func title(phase shard.Phase) string { return strings.ToUpper(string(phase[:1])) + string(phase[1:]) }

func failures(t *shard.TenantStatus) string {
	var all []string
	for _, p := range t.Parts {
		if p.Error != "" {
			all = append(all, p.Name+": "+p.Error)
		}
	}
	return strings.Join(all, "; ")
}
