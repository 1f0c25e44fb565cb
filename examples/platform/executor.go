package main

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/subscribers/tenantcache"
)

// instance is a warm function. It stands for a Pod.
type instance struct {
	artifact string
	calls    atomic.Int64
}

// executor starts functions on demand. Its subscriber is the cache of warm
// instances, which goes with the tenant and reaps idle ones at each resync.
type executor struct {
	functions *tenantry.View[*function]
	packages  *tenantry.View[*pkg]
	warm      *tenantcache.Cache[string, *instance]
}

func newExecutor(mgr *tenantry.Manager) (e *executor, err error) {
	e = &executor{}
	if e.functions, err = watch[*function](mgr, "Function"); err != nil {
		return nil, err
	}
	if e.packages, err = watch[*pkg](mgr, "Package"); err != nil {
		return nil, err
	}
	e.warm, err = tenantcache.New(mgr, tenantcache.Options[string, *instance]{Name: "executor", MaxIdle: 10 * time.Minute})
	return e, err
}

// invoke returns a function's answer, and how many calls its instance has served.
func (e *executor) invoke(tenant, name, argument string) (answer string, calls int64, err error) {
	warm, err := e.warm.For(tenant)
	if err != nil {
		return "", 0, err
	}
	f, err := e.functions.Get(tenant, name)
	if err != nil {
		return "", 0, err
	}
	p, err := e.packages.Get(tenant, f.Spec.Package)
	if err != nil {
		return "", 0, err
	}
	if p.Status.Artifact == "" {
		return "", 0, fmt.Errorf("package %s is not built yet", p.Name)
	}
	running, ok := warm.Get(name)
	if !ok || running.artifact != p.Status.Artifact {
		running = &instance{artifact: p.Status.Artifact}
		if err := warm.Put(name, running); err != nil { // refused if the tenant has left meanwhile
			return "", 0, err
		}
	}
	return strings.ReplaceAll(running.artifact, "{name}", argument), running.calls.Add(1), nil
}
