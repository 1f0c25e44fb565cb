package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantry/tenantry/internal/provisioning/plan"
)

// RecordLabel holds the install's name on its record, so that "tenantry status" can find it.
const RecordLabel = "tenantry.io/record"

const (
	kindsKey  = "kinds"
	stateKey  = "state"
	rosterKey = "roster"
	// patchWord ends the line of a patched kind. The first release keeps such a line, and ignores it.
	patchWord = "patch"
)

// ErrNotARecord means that a ConfigMap has the record's name, and something else in it.
var ErrNotARecord = errors.New("it is not a record of Tenantry's, and is left alone")

// A Record is what the processes of one install must agree on, over restarts too. It is
// kept in a ConfigMap, and changed only under that object's optimistic lock.
type Record struct {
	// Kinds may have objects in the cluster. Without this list, nobody would look for
	// the objects of a kind that has left the config.
	Kinds []schema.GroupVersionKind `json:"-"`
	// Patched are the kinds of which objects may be patched.
	Patched []schema.GroupVersionKind `json:"-"`

	Volatile bool `json:"-"` // the server will not store it, so that a restart loses it
	Broken   bool `json:"-"` // what is stored cannot be read
	Missing  bool `json:"-"` // nothing is stored: this is a first start, or the record was lost

	Config     Config    `json:"config,omitzero"` // the one in force
	Generation int       `json:"generation,omitempty"`
	RivalAt    time.Time `json:"rivalAt,omitzero"` // when somebody last asked for signs of life
	Beat       int       `json:"beat,omitempty"`   // grows with each that a process with that config gives

	// Keeping lasts from a config that keeps objects until all that left under it is released.
	Keeping bool `json:"keeping,omitempty"`
	// Unsure means that the last census missed a kind.
	Unsure bool `json:"unsure,omitempty"`
	// EarlierLimit is the MaxDeletes of a config whose successor may have been cut short.
	EarlierLimit int       `json:"earlierLimit,omitempty"`
	EarlierUntil time.Time `json:"earlierUntil,omitzero"`

	Spent      []Spending      `json:"spent,omitempty"`
	Held       map[string]Hold `json:"held,omitempty"`      // by namespace
	Suspicion  string          `json:"suspicion,omitempty"` // why a mass departure is held
	Approved   map[string]int  `json:"approved,omitempty"`  // deletes that may go ahead, by namespace
	ApprovedAt time.Time       `json:"approvedAt,omitzero"`

	Roster `json:"-"`
	notes  []string // lines among the kinds that are not understood, and so are kept
}

// A Roster is the part of the record that has a key of its own, since the second release drops from the state what it does not know.
type Roster struct {
	Processes    map[string]Process `json:"processes,omitempty"`    // those that run
	Installed    int                `json:"installed,omitempty"`    // the last Generation that is not an earlier release's
	NeverAdopted bool               `json:"neverAdopted,omitempty"` // the record was the first release's, which could not adopt

	Ages   map[string]plan.Age `json:"ages,omitempty"`   // of the manifests, by their IDs
	AgesOf string              `json:"agesOf,omitempty"` // the digest of those manifests

	Departed  map[string]int64 `json:"departed,omitempty"` // when namespaces left, in Unix seconds
	LostUntil time.Time        `json:"lostUntil,omitzero"` // until then, what a lost record may have held is held
}

// Config is as much of a config as tells it from another.
type Config struct {
	Objects    string `json:"objects"` // a digest
	Tenants    string `json:"tenants"` // a digest of the selector and the list
	Keep       bool   `json:"keep,omitempty"`
	MaxDeletes int    `json:"maxDeletes,omitempty"` // 0 is no limit, and a negative one allows none
}

// Spending is the deletes of one minute.
type Spending struct {
	Minute time.Time `json:"minute"`
	Count  int       `json:"count"`
}

// ParseRecord reads the data of the record's ConfigMap.
func ParseRecord(data map[string]string) (*Record, error) {
	text, ok := data[kindsKey]
	if !ok {
		return nil, fmt.Errorf("it has no key %q: %w", kindsKey, ErrNotARecord)
	}
	r := &Record{Missing: strings.TrimSpace(data[stateKey]) == ""}
	for key, err := range map[string]error{stateKey: cmp.Or(decode(data[stateKey], r), r.check()), rosterKey: decode(data[rosterKey], &r.Roster)} {
		if err != nil {
			return nil, fmt.Errorf("its key %q cannot be read (%w); mend that key, or remove it to start afresh: %w", key, err, ErrNotARecord)
		}
	}
	r.NeverAdopted = r.NeverAdopted && r.Installed == r.Generation
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		gv, err := schema.ParseGroupVersion(words[0])
		switch valid := err == nil && !strings.HasPrefix(words[0], "#"); {
		case valid && len(words) == 2:
			r.Kinds = append(r.Kinds, gv.WithKind(words[1]))
		case valid && len(words) == 3 && words[2] == patchWord:
			r.Patched = append(r.Patched, gv.WithKind(words[1]))
		default:
			r.notes = append(r.notes, strings.TrimSpace(line)+"\n")
		}
	}
	return r, nil
}

func decode[T any](text string, into *T) error {
	return json.Unmarshal([]byte(cmp.Or(strings.TrimSpace(text), "{}")), into)
}

// check refuses counts that no process writes, and that would upset the sums.
func (r *Record) check() error {
	const most = 1 << 24
	counts := slices.Collect(maps.Values(r.Approved))
	for _, hold := range r.Held {
		counts = append(counts, hold.Count)
	}
	for _, s := range r.Spent {
		counts = append(counts, s.Count)
	}
	if i := slices.IndexFunc(counts, func(n int) bool { return n < 0 || n > most }); i >= 0 {
		return fmt.Errorf("%d is not a number of deletes", counts[i])
	}
	return nil
}

// Store writes the record into a ConfigMap's data, and leaves other keys alone.
func (r *Record) Store(data map[string]string) {
	lines := slices.Clone(r.notes)
	for _, gvk := range r.Kinds {
		lines = append(lines, gvk.GroupVersion().String()+" "+gvk.Kind+"\n")
	}
	for _, gvk := range r.Patched {
		lines = append(lines, gvk.GroupVersion().String()+" "+gvk.Kind+" "+patchWord+"\n")
	}
	slices.Sort(lines)
	state, _ := json.Marshal(r) // cannot fail: its times are of this era
	roster, _ := json.Marshal(r.Roster)
	data[kindsKey], data[stateKey], data[rosterKey] = strings.Join(slices.Compact(lines), ""), string(state), string(roster)
}

// Clone returns a copy that shares nothing that is changed in place.
func (r *Record) Clone() *Record {
	c := *r
	c.Kinds, c.Spent, c.Held, c.Approved = slices.Clone(r.Kinds), slices.Clone(r.Spent), maps.Clone(r.Held), maps.Clone(r.Approved)
	c.Patched, c.Departed, c.Processes = slices.Clone(r.Patched), maps.Clone(r.Departed), maps.Clone(r.Processes)
	return &c
}
