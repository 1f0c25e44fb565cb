package policy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

const pollEvery = 5 * time.Second

// rivals are processes of one name that share a record.
type rivals struct {
	record *policy.Record
	now    time.Time
}

type rival struct {
	policy.Claim
	config policy.Config
}

func newRivals() *rivals { return &rivals{&policy.Record{}, epoch} }

func (r *rivals) start(objects string) *rival {
	p := &rival{config: policy.Config{Objects: objects}}
	r.poll(p)
	return p
}

func (r *rivals) poll(running ...*rival) {
	for _, p := range running {
		p.Claim = p.Next(r.record, p.config, r.now)
		r.record = reread(r.record)
	}
}

func (r *rivals) pass(d time.Duration, running ...*rival) {
	for range d / pollEvery {
		r.now = r.now.Add(pollEvery)
		r.poll(running...)
	}
}

func TestNewestStartWinsForAsLongAsItRuns(t *testing.T) {
	r := newRivals()
	older, newer := r.start("v1"), r.start("v2")
	for range 10 * time.Minute / pollEvery {
		r.pass(pollEvery, older, newer)
		require.True(t, older.Superseded)
		require.False(t, newer.Superseded)
	}
	require.Equal(t, newer.config, r.record.Config)
}

func TestRollBackIsANewerConfig(t *testing.T) {
	r := newRivals()
	first, second := r.start("v1"), r.start("v2")
	r.pass(time.Minute, first, second)
	back := r.start("v1")
	r.pass(time.Minute, first, second, back)
	require.True(t, second.Superseded)
	require.False(t, back.Superseded)
	require.False(t, first.Superseded, "it has the newest config too")
}

func TestOlderConfigTakesOverOnceTheNewestHasGone(t *testing.T) {
	r := newRivals()
	older, newer := r.start("v1"), r.start("v2")
	r.pass(time.Minute, newer, older)
	r.pass(policy.AbandonedAfter-pollEvery, older)
	require.True(t, older.Superseded)
	r.pass(pollEvery, older)
	require.False(t, older.Superseded)
	require.Equal(t, older.config, r.record.Config)

	r.pass(time.Minute, newer, older)
	require.True(t, newer.Superseded, "one that was only paused does not fight back")
}

func TestOnlyOneOfTwoOlderConfigsTakesOver(t *testing.T) {
	r := newRivals()
	first, second := r.start("v1"), r.start("v2")
	r.start("v3")
	r.pass(5*time.Minute, first, second)
	require.NotEqual(t, first.Superseded, second.Superseded)
	require.Equal(t, 4, r.record.Generation)
}

func TestRecordIsNotWrittenWithoutARival(t *testing.T) {
	r := newRivals()
	older, newer := r.start("v1"), r.start("v2")
	r.pass(time.Minute, older, newer)
	r.pass(3*time.Minute, newer)
	before := r.record.Clone()
	r.pass(time.Minute, newer, r.start("v2"))
	require.Equal(t, before, r.record)
}
