package podspec

import (
	"bytes"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenantry/tenantry/internal/kube/wire"
)

// parts is the other fields that the Pods of one tenant tend to repeat, as they were lately met.
type parts struct {
	round int // counts the Decoder's resets; at 0 nothing is remembered

	volumes     memo[[]corev1.Volume]
	tolerations memo[[]corev1.Toleration]
	args        memo[[]string]
	ports       memo[[]corev1.ContainerPort]
	env         memo[[]corev1.EnvVar]
	mounts      memo[[]corev1.VolumeMount]
	probes      memo[*corev1.Probe]
}

// unshared serves every Decoder that reads a single object. It is never changed.
var unshared parts

// memo is the latest values of a field, by their encoding.
type memo[T any] struct {
	round, count int
	known        [sharedLists]struct {
		raw   []byte
		value T
	}
}

// set gives an unset field the value that raw encodes: a known one, or else what decode puts there.
func (m *memo[T]) set(round int, raw []byte, field *T, decode func() bool) bool {
	switch {
	case len(raw) == 0:
		return true
	case round == 0:
		return decode()
	case round != m.round:
		m.round, m.count = round, 0
	}
	for i := range min(m.count, sharedLists) {
		if bytes.Equal(m.known[i].raw, raw) {
			*field = m.known[i].value
			return true
		}
	}
	if !decode() {
		return false
	}
	oldest := &m.known[m.count%sharedLists]
	oldest.raw, oldest.value = append(oldest.raw[:0], raw...), *field
	m.count++
	return true
}

// setSlice leaves no room behind the slice, so that an append to a shared one copies it.
func setSlice[E any](m *memo[[]E], round int, run wire.Run, message wire.Message, field *[]E) bool {
	return m.set(round, run.Raw, field, func() bool {
		*field = make([]E, 0, run.Count)
		return message.Unmarshal(run.Raw) == nil
	})
}

func (p *parts) setProbe(run wire.Run, c *corev1.Container, field **corev1.Probe) bool {
	return p.probes.set(p.round, run.Raw, field, func() bool { return c.Unmarshal(run.Raw) == nil })
}
