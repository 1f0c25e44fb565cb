package part

import "errors"

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks a failure that is not retried until the Namespace changes or
// the tenant is resynced. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// IsPermanent reports whether err was marked by Permanent.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanentError](err)
	return ok
}

type degradedError struct{ error }

func (e degradedError) Unwrap() error { return e.error }

// Degraded marks a failure of Start that leaves the part usable: it counts as
// ready, and its Resync is retried until it succeeds. Degraded(nil) is nil.
func Degraded(err error) error {
	if err == nil {
		return nil
	}
	return degradedError{err}
}

// IsDegraded reports whether err was marked by Degraded.
func IsDegraded(err error) bool {
	_, ok := errors.AsType[degradedError](err)
	return ok
}
