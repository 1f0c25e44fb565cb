// Package journal is a bounded log of changes in the order of their delivery, and the resourceVersions from
// which a reader can go on. Changes come from many watches and keep their real versions, so a version is a
// place in the log only if no reader can hold it for another. It has no lock, clock or goroutine.
package journal

import (
	"maps"
	"time"
)

// The bounds of one journal. A reader that falls behind them starts again.
const (
	MaxEntries = 10_000
	MaxBytes   = 8 << 20
)

// A Place is the number of changes before it.
type Place uint64

// A Journal is empty at its zero value.
type Journal[C any] struct {
	entries []entry[C]
	first   Place // of entries[0]
	bytes   int

	marks map[uint64]Place
	high  uint64 // the highest version so far
	spent bool   // a reader may hold it
}

type entry[C any] struct {
	change C
	size   int
	at     time.Time
}

// Head is the place after the last change.
func (j *Journal[C]) Head() Place { return j.first + Place(len(j.entries)) }

// High is the highest version that the journal knows of.
func (j *Journal[C]) High() uint64 { return j.high }

// Reach notes a LIST's version, before the changes that the LIST brings.
func (j *Journal[C]) Reach(version uint64) {
	if version > j.high {
		j.high, j.spent = version, false
	}
}

// Append adds a change whose object has this version.
func (j *Journal[C]) Append(change C, version uint64, size int, now time.Time) {
	j.entries, j.bytes = append(j.entries, entry[C]{change, size, now}), j.bytes+size
	if version > j.high {
		j.high = version
		j.mark()
	} else { // it is out of order, or was delivered before
		delete(j.marks, version)
		j.spent = j.spent || version == j.high
	}
	j.Trim(time.Time{})
}

// Mark returns a version from which Find gives the head. If the highest stands for another place, it takes the next number.
func (j *Journal[C]) Mark() uint64 {
	if place, ok := j.marks[j.high]; !ok || place != j.Head() {
		if j.spent || j.high == 0 {
			j.high++
		}
		j.mark()
	}
	return j.high
}

func (j *Journal[C]) mark() {
	if j.marks == nil {
		j.marks = map[uint64]Place{}
	}
	j.marks[j.high], j.spent = j.Head(), true
}

// Find returns the place of a reader that holds a version, if that is certain and still in the log.
func (j *Journal[C]) Find(version uint64) (Place, bool) {
	place, ok := j.marks[version]
	return place, ok && place >= j.first
}

// Read returns at most n changes from a place on. It is false if the log no longer has that place.
func (j *Journal[C]) Read(from Place, n int) ([]C, bool) {
	if from < j.first {
		return nil, false
	}
	rest := j.entries[from-j.first:]
	changes := make([]C, min(n, len(rest)))
	for i := range changes {
		changes[i] = rest[i].change
	}
	return changes, true
}

// Trim drops the changes from before a time, and those beyond the bounds.
func (j *Journal[C]) Trim(before time.Time) {
	for len(j.entries) > 0 && (len(j.entries) > MaxEntries || j.bytes > MaxBytes || j.entries[0].at.Before(before)) {
		j.bytes -= j.entries[0].size
		j.entries[0] = entry[C]{}
		j.entries, j.first = j.entries[1:], j.first+1
	}
	if len(j.entries) == 0 {
		j.entries = nil
	}
	if len(j.marks) > 2*len(j.entries)+16 {
		kept := maps.Collect(maps.All(j.marks))
		maps.DeleteFunc(kept, func(_ uint64, place Place) bool { return place < j.first })
		j.marks = maps.Collect(maps.All(kept)) // a map never shrinks
	}
}

// Break says that changes may have been missed, so that every reader starts again.
func (j *Journal[C]) Break() {
	j.first = j.Head() + 1
	j.entries, j.bytes, j.marks = nil, 0, nil
}
