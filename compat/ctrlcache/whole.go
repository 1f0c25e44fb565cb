package ctrlcache

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenantry/tenantry"
	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/shard"
)

// joiningFor is how long a List waits for a new tenant whose load fails. Its RoleBinding often comes a moment after its label.
const joiningFor = 5 * time.Second

// AllowPartial is a list option for a List across namespaces. It leaves out the tenants that are
// joining or cannot be read, where the List would otherwise wait for them or fail.
var AllowPartial client.ListOption = allowPartial

// A listFlag is an option that only this cache knows.
type listFlag uint8

const (
	allowPartial listFlag = 1 << iota
	thisReplica
	fromServer // for a tenant that is leaving
)

func (listFlag) ApplyToList(*client.ListOptions) {}

func flagsOf(options []client.ListOption) (flags listFlag) {
	for _, option := range options {
		flag, _ := option.(listFlag)
		flags |= flag
	}
	return flags
}

var errJoining = errors.New("it is joining")

// awaitWhole returns nil once a piece can answer for every namespace that is a tenant now.
func (r read) awaitWhole(p *piece) error {
	c := r.cache
	missing := c.env.Table.Members()
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		var worst error
		waits := true
		missing = slices.DeleteFunc(missing, func(tenant string) bool {
			cause := r.gapIn(p, tenant)
			lasting := cause != nil && !errors.Is(cause, errJoining) && c.roster.age(tenant) >= joiningFor
			if cause != nil && (worst == nil || lasting && waits) {
				worst, waits = r.kind.incomplete(tenant, cause), !lasting
			}
			return cause == nil
		})
		if worst == nil || !waits || r.overtaken() {
			return worst
		}
		if !dispatch.Sleep(r.ctx, pause) {
			return fmt.Errorf("%w: %w", r.ctx.Err(), worst)
		}
	}
}

// gapIn returns why a List across namespaces would lack some of a tenant's objects, or nil.
func (r read) gapIn(p *piece, tenant string) error {
	c := r.cache
	if r.kind.pieceOf(tenant) != p || !c.env.Table.Standing(tenant).Selected || !r.covers(tenant) {
		return nil
	}
	if !c.roster.shows(tenant) {
		return gapOf(c.env.Table.Status(tenant))
	}
	if p.stock {
		return nil
	}
	whole, cause := p.view.Whole(tenant)
	if !whole && cause == nil {
		return errJoining
	}
	return cause
}

// gapOf is for a tenant that is not visible yet.
func gapOf(status shard.TenantStatus, member bool) error {
	if member && status.Phase == tenantry.PhaseDiscovered && status.Waiting != "" {
		return nil // it is listed by name, and does not exist
	}
	for _, p := range status.Parts {
		if p.State == shard.PartFailed {
			return errors.New(p.Error)
		}
	}
	if !member {
		return nil // it has moved to another replica
	}
	return errJoining
}

// covers reports whether a List across namespaces is meant to include a tenant.
func (r read) covers(tenant string) bool {
	return r.flags&thisReplica == 0 || !r.cache.tenancy.seesAll || r.cache.manager.Standing(tenant).Owned
}

func (k *kind) incomplete(tenant string, cause error) error {
	return fmt.Errorf("cannot list %s in all namespaces: tenant %q is %w: %s; pass ctrlcache.AllowPartial to leave such tenants out",
		k.gvk.Kind, tenant, tenantry.ErrNotSynced, cause.Error())
}
