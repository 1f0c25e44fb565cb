package policy_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

const pollEvery = 5 * time.Second

// rivals are processes of one name that share a record.
type rivals struct {
	record  *policy.Record
	now     time.Time
	sharded bool
	started int
}

type rival struct {
	policy.Claim
	config policy.Config
}

func newRivals(sharded bool) *rivals {
	return &rivals{record: &policy.Record{}, now: epoch, sharded: sharded}
}

func (r *rivals) start(objects string) *rival {
	r.started++
	p := &rival{policy.Claim{ID: fmt.Sprint(r.started), Sharded: r.sharded, Ready: true}, policy.Config{Objects: objects}}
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

func TestNobodyPrunesWhileConfigsDiffer(t *testing.T) {
	for _, sharded := range []bool{false, true} {
		r := newRivals(sharded)
		older, newer := r.start("v1"), r.start("v2")
		for range 10 * time.Minute / pollEvery {
			r.pass(pollEvery, older, newer)
			require.True(t, older.Contested && newer.Contested)
			require.Equal(t, []bool{!sharded, false}, []bool{older.Superseded, newer.Superseded})
		}
		delete(r.record.Processes, older.ID)
		r.poll(newer)
		require.False(t, newer.Contested, "a process that has signed off is not waited for")
		require.Equal(t, newer.config, r.record.Config)
	}
}

func TestProcessThatIsNotReadyChangesNothing(t *testing.T) {
	r := newRivals(false)
	older, newer := r.start("v1"), &rival{policy.Claim{ID: "new"}, policy.Config{Objects: "v2"}}
	before := r.record.Clone()
	r.pass(time.Hour, older, newer)
	require.Equal(t, before, r.record)
	require.True(t, newer.Superseded)

	newer.Ready = true
	r.pass(2*pollEvery, newer)
	require.True(t, newer.Contested, "nobody had asked the other for a sign of life")
	require.False(t, newer.Superseded)
}

func TestSilenceCountsOnlyWhileSomebodyLooks(t *testing.T) {
	r := newRivals(false)
	older, newer := r.start("v1"), r.start("v2")
	r.pass(time.Minute, newer, older)
	r.now = r.now.Add(time.Hour)
	r.pass(policy.AbandonedAfter, older)
	require.True(t, older.Superseded)
	r.pass(pollEvery, older)
	require.False(t, older.Superseded || older.Contested)

	r.pass(time.Minute, newer, older)
	require.True(t, newer.Superseded && older.Contested, "one that was only paused does not fight back")
}

func TestOnlyOneOfTwoOlderConfigsTakesOver(t *testing.T) {
	r := newRivals(false)
	first, second := r.start("v1"), r.start("v2")
	r.start("v3")
	r.pass(5*time.Minute, first, second)
	require.NotEqual(t, first.Superseded, second.Superseded)
	require.Equal(t, 4, r.record.Generation)
}

func TestProcessOfAnEarlierReleaseIsARivalForAsLongAsItWrites(t *testing.T) {
	r := newRivals(true)
	p := r.start("v2")
	r.record.Config, r.record.Generation = policy.Config{Objects: "v1"}, r.record.Generation+1
	for range 20 {
		r.record.Beat++
		r.pass(pollEvery, p)
		require.True(t, p.Contested)
	}
	r.pass(policy.AbandonedAfter, p)
	require.False(t, p.Contested)
}

func TestRecordIsNotWrittenWithoutARivalAndForgetsCrashes(t *testing.T) {
	r := newRivals(true)
	for range 100 {
		r.start("v1")
	}
	p := r.start("v1")
	r.pass(5*time.Minute, p)
	require.Len(t, r.record.Processes, 1)
	before := r.record.Clone()
	r.pass(time.Minute, p)
	require.Equal(t, before, r.record)
}
