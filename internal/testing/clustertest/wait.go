package clustertest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Timeout is how long the waits here last. It is generous because only a failing test pays it.
const Timeout = 90 * time.Second

// EventuallyNoError polls check until it returns nil, or fails the test with its last
// error. Unlike testify's, check runs on the test's goroutine, so it may use require.
func EventuallyNoError(t testing.TB, check func() error) {
	t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, Timeout, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		t.Fatalf("after %s: %v", Timeout, last)
	}
}

// Eventually waits until condition holds. what says what it means, for the failure message.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	EventuallyNoError(t, func() error {
		if !condition() {
			return fmt.Errorf("still not true: %s", what)
		}
		return nil
	})
}

// EventuallyEqual waits until get returns want.
func EventuallyEqual[T any](t testing.TB, want T, get func() T) {
	t.Helper()
	EventuallyNoError(t, func() error {
		if got := get(); !assert.ObjectsAreEqual(want, got) {
			return fmt.Errorf("got %+v, want %+v", got, want)
		}
		return nil
	})
}

// Receive returns the next value from ch, or the zero value once ch is closed.
func Receive[T any](t testing.TB, what string, ch <-chan T) T {
	t.Helper()
	var value T
	select {
	case value = <-ch:
	case <-time.After(Timeout):
		t.Fatalf("after %s: still waiting for %s", Timeout, what)
	}
	return value
}
