package daemon

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/subscribers/provision"
)

func TestWaitingForAMatch(t *testing.T) {
	var (
		differs   = errors.New("stands for a report with a change")
		down      = errors.New("connection refused")
		forbidden = apierrors.NewForbidden(schema.GroupResource{Resource: "secrets"}, "", errors.New("no"))
	)
	for name, c := range map[string]struct {
		answers           []error // the last one repeats
		changes, warnings int
		err               error
		mostLooks         int
	}{
		"ends at the first match":            {answers: []error{nil}, mostLooks: 1},
		"rides out a restart":                {answers: []error{down, differs, down, forbidden, nil}, mostLooks: 5},
		"gives what is left, and is gentle":  {answers: []error{differs}, changes: 1, mostLooks: 30},
		"says that its answer is old":        {answers: []error{differs, down}, changes: 1, warnings: 1, mostLooks: 30},
		"fails if it never got an answer":    {answers: []error{down}, err: down, mostLooks: 30},
		"does not wait for a right it lacks": {answers: []error{forbidden}, err: forbidden, mostLooks: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				looks := 0
				report, err := awaitMatch(t.Context(), 5*time.Minute, func(context.Context) (*provision.Report, error) {
					answer := c.answers[min(looks, len(c.answers)-1)]
					looks++
					switch {
					case answer == nil:
						return &provision.Report{}, nil
					case errors.Is(answer, differs):
						return &provision.Report{Changes: make([]provision.Change, 1)}, nil
					}
					return nil, answer
				})
				assert.LessOrEqual(t, looks, c.mostLooks)
				require.ErrorIs(t, err, c.err)
				if err == nil {
					assert.Len(t, report.Changes, c.changes)
					assert.Len(t, report.Warnings, c.warnings)
				}
			})
		})
	}
}
