package host

import "sync"

// Sources is the register through which equal watches find each other.
type Sources struct {
	sync.Mutex // guards ByKey and each source's count of views
	ByKey      map[string]Source
}

// Source is a shared watch, whatever the type of its objects.
type Source interface {
	Name() string
}
