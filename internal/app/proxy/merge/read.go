package merge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantry/tenantry/internal/app/proxy/journal"
	"github.com/tenantry/tenantry/internal/kube/client"
)

// grace is how long a tenant that fails is waited for, since its RoleBinding may come just after its label.
const grace = 5 * time.Second

// UnreadableError names the tenants that a read would lack, and why.
type UnreadableError map[string]error

func (u UnreadableError) Error() string {
	var lines []string
	for name, err := range u {
		lines = append(lines, name+": "+err.Error())
	}
	slices.Sort(lines)
	return fmt.Sprintf("%d of the tenants cannot be read; %s", len(u), strings.Join(lines[:min(len(lines), 5)], "; "))
}

// Forbidden reports whether a right is missing in one of them.
func (u UnreadableError) Forbidden() bool {
	for _, err := range u {
		if client.Code(err) == http.StatusForbidden {
			return true
		}
	}
	return false
}

// Await returns once each tenant has loaded or is in trouble. It returns those that are.
func (s *Source) Await(ctx context.Context) (UnreadableError, error) {
	for {
		s.mu.Lock()
		lacking, loading := s.survey()
		changed, ended := s.next(), s.ended
		s.mu.Unlock()
		if ended != nil || !loading {
			return lacking, ended
		}
		select {
		case <-changed:
		case <-time.After(grace / 10):
		case <-ctx.Done():
			return nil, apierrors.NewTimeoutError("the tenants are still loading", 1)
		}
	}
}

func (s *Source) survey() (lacking UnreadableError, loading bool) {
	lacking = UnreadableError{}
	for name, t := range s.shares {
		switch {
		case t.readable():
		case time.Since(t.joined) < grace, t.health.Err == nil && t.health.Waiting == "":
			return nil, true
		case t.health.Err != nil:
			lacking[name] = t.health.Err
		default:
			lacking[name] = errors.New("waiting for " + t.health.Waiting)
		}
	}
	return lacking, false
}

// A Snapshot is all objects at one place.
type Snapshot struct {
	Objects []*Object
	Place   journal.Place
	Version uint64 // from which a watch goes on there
}

// Snapshot is in the order of a list. A tenant that has joined since Await and has not loaded comes later, as changes.
func (s *Source) Snapshot() Snapshot {
	s.mu.Lock()
	s.read = true
	snapshot := Snapshot{Place: s.journal.Head(), Version: s.journal.Mark()}
	for _, t := range s.shares {
		for _, o := range t.objects {
			snapshot.Objects = append(snapshot.Objects, o)
		}
	}
	s.mu.Unlock()
	slices.SortFunc(snapshot.Objects, func(a, b *Object) int { return cmp.Compare(a.key, b.key) })
	return snapshot
}

// Replay orders the objects as they were delivered, so that a watch which is cut among them goes on from the last and misses none.
func (s Snapshot) Replay() []*Object {
	slices.SortStableFunc(s.Objects, func(a, b *Object) int { return cmp.Compare(a.place, b.place) })
	return s.Objects
}

// Reached reports whether any tenant's watch has come as far as a version.
func (s *Source) Reached(version uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return version <= s.journal.High()
}

// Find returns the place of a watch that resumes from a version.
func (s *Source) Find(version uint64) (journal.Place, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.journal.Find(version)
}

// Changes returns some of those after a place, or else a channel that closes when there may be some.
func (s *Source) Changes(after journal.Place) ([]Change, <-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	changes, ok := s.journal.Read(after, 100)
	if !ok || len(changes) == 0 && s.ended != nil {
		return nil, nil, ErrExpired
	}
	return changes, s.next(), nil
}

// Bookmark returns a version for a place, if nothing has changed since.
func (s *Source) Bookmark(place journal.Place) (uint64, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if place != s.journal.Head() {
		return 0, false
	}
	return s.journal.Mark(), true
}
