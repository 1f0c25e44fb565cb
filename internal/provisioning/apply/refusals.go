package apply

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// withoutSecrets returns the server's refusal of a Secret with its values hidden. A webhook or a
// policy may quote one, and the message ends up in a condition and an Event.
func withoutSecrets(step plan.Step, err error) error {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || step.Kind != manifest.Secret {
		return err
	}
	var values []string
	for _, obj := range []*unstructured.Unstructured{step.Object, step.Live.Body()} {
		if obj == nil {
			continue
		}
		data, _, _ := unstructured.NestedStringMap(obj.Object, "data")
		for _, encoded := range data {
			plain, _ := base64.StdEncoding.DecodeString(encoded) // what is not base64 is hidden as it stands
			// A message may quote one line, or escape the others.
			values = slices.AppendSeq(append(values, encoded), strings.FieldsFuncSeq(string(plain), func(c rune) bool { return c < ' ' || c == '"' || c == '\\' }))
		}
	}
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) })
	// The server's own opening words stay, since they are how its validation is recognised.
	opening, rest := "", refusal.ErrStatus.Message
	if len(plan.Refused(step.Key, err)) > 0 {
		opening, rest, _ = strings.Cut(rest, " is invalid")
		opening += " is invalid"
	}
	for _, value := range values {
		if len(value) >= shortestSecret {
			rest = strings.ReplaceAll(rest, value, "(hidden)")
		}
	}
	hidden := *refusal
	hidden.ErrStatus.Message = opening + rest
	return &hidden
}

// shortestSecret keeps a value such as "1" from blotting out the whole message.
const shortestSecret = 4

// explained hides a Secret's values in a refusal, and names the one right that would do where the server lists many.
func explained(step plan.Step, err error) error {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsForbidden(err) || step.Object == nil || step.Kind == manifest.Secret {
		return withoutSecrets(step, err)
	}
	if slices.Contains(step.Fields, "aggregationRule") {
		return fmt.Errorf("changing or removing an aggregationRule needs the right to escalate clusterroles: %w", err)
	}
	role, binds, _ := unstructured.NestedStringMap(step.Object.Object, "roleRef")
	short := *refusal
	if short.ErrStatus.Message, _, ok = strings.Cut(refusal.ErrStatus.Message, ":\n"); !ok || !binds {
		return err
	}
	return fmt.Errorf("it needs the right to bind %s %s: %w", role["kind"], role["name"], &short)
}
