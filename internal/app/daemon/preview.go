package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/subscribers/provision"
)

const (
	// previewTimeout ends a preview whose server has stopped answering.
	previewTimeout = 5 * time.Minute
	// The pause between two previews grows from the first to the second, since each lists every kind.
	firstPause, longestPause = time.Second, 15 * time.Second
)

// Preview returns what Run would change if it started now, in the named namespaces or else in all.
func Preview(ctx context.Context, opts Options, namespaces ...string) (*provision.Report, error) {
	if opts.Config.Name == "" {
		return nil, errNoName
	}
	ctx, cancel := context.WithTimeout(ctx, previewTimeout)
	defer cancel()
	if err := Reach(ctx, opts.REST); err != nil {
		return nil, err
	}
	return provision.Preview(ctx, opts.REST, opts.manager(), opts.provision(), namespaces...)
}

// AwaitMatch previews until nothing differs or limit has passed, and returns the last report.
func AwaitMatch(ctx context.Context, opts Options, limit time.Duration) (*provision.Report, error) {
	if opts.Config.Name == "" {
		return nil, errNoName
	}
	if _, _, err := newManager(opts, nil); err != nil {
		return nil, err
	}
	return awaitMatch(ctx, limit, func(ctx context.Context) (*provision.Report, error) { return Preview(ctx, opts) })
}

func awaitMatch(ctx context.Context, limit time.Duration, preview func(context.Context) (*provision.Report, error)) (*provision.Report, error) {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	began := time.Now()
	last, fault := preview(ctx) // however short the limit
	// Later a refusal may pass, since a server that has just restarted refuses everybody.
	if apierrors.IsForbidden(fault) || errors.Is(fault, errCredentials) {
		return nil, fault
	}
	for pause := firstPause; fault != nil || len(last.Changes)+len(last.Problems) > 0; pause = min(pause*3/2, longestPause) {
		// The server is left alone for at least half of the time.
		if !dispatch.Sleep(limited, max(pause, time.Since(began))) {
			break
		}
		began = time.Now()
		if report, err := preview(limited); err == nil {
			last, fault = report, nil
		} else if limited.Err() == nil {
			fault = err
		}
	}
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case last == nil:
		return nil, fault
	case fault != nil:
		last.Warnings = append(last.Warnings, fmt.Sprintf("this may be out of date, since the last look failed: %v", fault))
	}
	return last, nil
}
