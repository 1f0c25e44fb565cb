package deliver

import (
	"context"
	"time"

	"github.com/tenantry/tenantry/dispatch"
	"github.com/tenantry/tenantry/informers/internal/store"
	"github.com/tenantry/tenantry/internal/part"
	"github.com/tenantry/tenantry/leak"
)

// deleteTries bounds the attempts at a delete event while its tenant leaves.
// Other events then get one.
const deleteTries = 5

// maxBrief bounds the objects that one mailbox keeps although they are gone and its
// handler has never heard of them. Further ones give no event, and are logged.
const maxBrief = 1000

// mailbox is what one handler has yet to learn of one tenant. It holds one change per
// object and at most maxBrief brief ones, however slow the handler is. It has at
// most one turn in the lane, so tenants take turns and one tenant's calls never
// overlap. It exists only while it has a change or a turn. The bucket's lock guards it.
type mailbox[T store.Object] struct {
	registration *Registration[T]
	bucket       *store.Bucket[T, Queue[T]]
	next         *mailbox[T] // of the bucket

	changes     store.Table[*change[T]]
	first, last *change[T]        // those that are ready to deliver
	current     *change[T]        // being delivered
	ctx         *dispatch.Context // of current

	briefs int32 // in all its changes
	missed int32 // brief objects past the bound, not logged yet

	inLane  bool
	overdue bool
	closing bool // its tenant is leaving, or its handler
	aborted bool // what is under way is not tried again
	removed bool
}

// change is the distance between what a handler knows of a name and the truth.
type change[T store.Object] struct {
	name string
	seen *store.Item[T] // the last version given to the handler, if any
	gone *store.Item[T] // seen's object has been deleted, and this was its last state
	came *brief[T]      // those that had the name between gone and now, oldest first
	now  *store.Item[T] // the latest version, if it exists
	due  bool           // now is yet to be delivered

	initial    bool // it is part of the handler's first list
	linked     bool
	failures   int32
	retry      *time.Timer
	prev, next *change[T]
}

// brief is an object that was deleted before its handler's turn.
type brief[T store.Object] struct {
	added, last *store.Item[T]
	next        *brief[T]
}

// put records that a name went from previous to next. For a delete, next is the
// object's last state.
func (m *mailbox[T]) put(name string, previous, next *store.Item[T], deleted bool) *change[T] {
	c := m.changes.Get(name)
	if c == nil {
		c = &change[T]{name: name, seen: previous, now: previous}
		m.changes.Set(name, c)
	}
	switch {
	case c.now == nil:
	case deleted:
		m.end(c, next)
	case !next.SameObject(c.now):
		m.end(c, c.now) // a relist found another object under the name
	}
	c.now, c.due = next, !deleted
	if deleted {
		c.now = nil
	}
	if c != m.current {
		m.schedule(c)
	}
	return c
}

// end records that the object in c.now is gone, and its last state.
func (m *mailbox[T]) end(c *change[T], last *store.Item[T]) {
	switch {
	case c.seen != nil && c.gone == nil:
		c.gone = last
	case m.briefs == maxBrief:
		m.missed++
	default:
		tail := &c.came
		for *tail != nil {
			tail = &(*tail).next
		}
		*tail = &brief[T]{added: c.now, last: last}
		m.briefs++
	}
}

// take returns a change's next event.
func (m *mailbox[T]) take(c *change[T]) Delta[T] {
	d := Delta[T]{queue: &m.bucket.Delivery, Old: c.seen, Initial: c.initial}
	for other := range d.queue.mailboxes() {
		if other != m && other.changes.Get(c.name) != nil {
			d.Use = store.Briefly
		}
	}
	switch b := c.came; {
	case c.gone != nil:
		d.Now, d.Deleted = c.gone, true
	case b != nil:
		d.Now, c.seen, c.gone, c.came = b.added, b.added, b.last, b.next
		m.briefs--
	default:
		d.Now, c.seen, c.due = c.now, c.now, false
	}
	return d
}

// schedule queues a change that has something to deliver, and forgets one that has not.
func (m *mailbox[T]) schedule(c *change[T]) {
	c.stopRetry()
	switch {
	case c.gone == nil && c.came == nil && !c.due:
		m.forget(c)
	case !c.linked:
		m.link(c)
	}
	m.advance()
}

func (c *change[T]) stopRetry() {
	if c.retry != nil {
		c.retry.Stop()
		c.retry = nil
	}
}

func (m *mailbox[T]) forget(c *change[T]) {
	c.stopRetry()
	m.unlink(c)
	m.registration.handled(c)
	m.changes.Delete(c.name)
}

// advance takes the next turn, or removes a mailbox that has finished.
func (m *mailbox[T]) advance() {
	switch {
	case m.current != nil:
	case m.first != nil && !m.inLane:
		m.inLane = true
		m.registration.lane(m.bucket).Submit(m)
	case m.changes.Len() == 0 && (!m.inLane || m.closing) && !m.removed:
		m.removed = true
		m.bucket.Delivery.removeMailbox(m)
	}
}

func (m *mailbox[T]) link(c *change[T]) {
	c.linked, c.prev = true, m.last
	if m.last == nil {
		m.first = c
	} else {
		m.last.next = c
	}
	m.last = c
}

func (m *mailbox[T]) unlink(c *change[T]) {
	if !c.linked {
		return
	}
	if c.prev == nil {
		m.first = c.next
	} else {
		c.prev.next = c.next
	}
	if c.next == nil {
		m.last = c.prev
	} else {
		c.next.prev = c.prev
	}
	c.linked, c.prev, c.next = false, nil, nil
}

// Run delivers one event, on a worker.
func (m *mailbox[T]) Run(slot *dispatch.Slot) {
	r, b := m.registration, m.bucket
	b.Lock()
	m.inLane = false
	c := m.first
	if c == nil {
		m.advance()
		b.Unlock()
		return
	}
	m.unlink(c)
	d, missed := m.take(c), m.missed
	m.missed = 0
	start, retry := time.Now(), c.failures > 0
	var deadline time.Time
	if r.Timeout > 0 {
		deadline = start.Add(r.Timeout)
	}
	// Not a child of the manager's context, whose lock every shard would share.
	ctx := dispatch.NewContext(r.handlers.config.Services.Values(), deadline)
	defer ctx.Cancel()
	m.current, m.ctx = c, ctx
	b.Unlock()
	if missed > 0 {
		r.Log.Error(nil, "Handler is too far behind to be told of objects that came and went", "handler", r.Name, "tenant", b.Name(), "objects", missed)
	}

	var hidden bool
	slot.Call(ctx, r.Timeout, func(ctx context.Context) (err error) {
		hidden, err = r.Deliver(ctx, d)
		return err
	}, func() {
		b.Lock()
		defer b.Unlock()
		m.overdue = m.current == c
		if m.overdue {
			m.bucket.Delivery.reportOverdue()
		}
	}, func(err error) {
		failed := err != nil && !ctx.Cancelled()
		r.series.Observe(time.Since(start).Seconds(), failed, retry)
		if failed {
			r.Log.Error(err, "Handler failed", "handler", r.Name, "tenant", m.bucket.Name(), "object", c.name)
		}
		again := err != nil && !part.IsPermanent(err)
		b.Lock()
		defer b.Unlock()
		m.finish(c, d, again, hidden)
	})
}

func (m *mailbox[T]) finish(c *change[T], d Delta[T], again, hidden bool) {
	m.current, m.ctx = nil, nil
	m.registration.handled(c)
	if m.overdue {
		m.overdue = false
		m.bucket.Delivery.reportOverdue()
	}
	if m.aborted {
		m.forget(c)
		m.advance()
		return
	}
	c.failures++
	if !again || m.closing && (!d.Deleted || c.failures >= deleteTries) {
		c.failures = 0
		if d.Deleted {
			c.seen, c.gone = nil, nil
		}
		m.schedule(c)
		return
	}
	if hidden {
		c.seen = d.Old // the handler has yet to accept that the object left its view
	}
	if !d.Deleted && (c.due || c.gone != nil) {
		m.schedule(c) // there is a newer state to try
		return
	}
	c.due = c.now != nil
	var timer *time.Timer
	timer = time.AfterFunc(dispatch.Backoff(int(c.failures)), func() {
		m.bucket.Lock()
		defer m.bucket.Unlock()
		if c.retry == timer {
			m.schedule(c)
		}
	})
	c.retry = timer
	m.advance()
}

// drain lets the mailbox finish its queue and go.
func (m *mailbox[T]) drain() {
	m.closing = true
	for _, c := range m.changes.All() {
		c.failures = 0
		if c != m.current {
			m.schedule(c)
		}
	}
	m.advance()
}

// abort drops the queue and cancels the call in progress.
func (m *mailbox[T]) abort() {
	m.closing, m.aborted = true, true
	for _, c := range m.changes.All() {
		if c != m.current {
			m.forget(c)
		}
	}
	if m.ctx != nil {
		m.ctx.Cancel()
	}
	m.advance()
}

func (m *mailbox[T]) appendEntries(entries []leak.Entry, stray bool) []leak.Entry {
	entry := leak.Entry{Tenant: m.bucket.Name(), Owner: m.registration.Name, Kind: leak.Queued, Count: m.changes.Len(), Overdue: stray}
	if m.current != nil {
		entry.Count--
		entries = append(entries, leak.Entry{Tenant: entry.Tenant, Owner: entry.Owner, Kind: leak.Calls, Count: 1, Overdue: stray || m.overdue || m.aborted})
	}
	if entry.Count > 0 {
		entries = append(entries, entry)
	}
	return entries
}
