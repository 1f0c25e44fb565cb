package podspec

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantry/tenantry/internal/kube/wire"
)

// Field numbers of PodSpec, Container and ResourceRequirements.
const (
	specVolumes        = 1
	specContainers     = 2
	specInitContainers = 20
	specTolerations    = 22

	containerArgs         = 4
	containerPorts        = 6
	containerEnv          = 7
	containerResources    = 8
	containerVolumeMounts = 9

	resourcesLimits   = 1
	resourcesRequests = 2
)

// Decoder reads protobuf with the generated decoders, but makes each slice at its final
// size, and does not decode a resource list that it has met lately. The objects of one
// Decoder so share memory. Its zero value is ready.
type Decoder struct {
	known [sharedLists]knownList
	count int    // of lists met; the oldest gives way
	key   []byte // scratch space
}

type knownList struct {
	entries []byte
	list    corev1.ResourceList
}

// Reset keeps later objects from sharing with earlier ones.
func (d *Decoder) Reset() { d.count = 0 }

// Unmarshal fills a new object, for which In holds. If it returns false the bytes
// are unusual or bad, and are for the generated decoder to judge, with another object.
func (d *Decoder) Unmarshal(raw []byte, into runtime.Object) bool {
	spec, levels := locate(into)
	return d.descend(raw, levels[:], spec)
}

func (d *Decoder) descend(raw []byte, levels []level, spec *corev1.PodSpec) bool {
	if len(levels) == 0 || levels[0].message == nil {
		return d.spec(raw, spec)
	}
	return wire.Split(raw, levels[0].message, []protowire.Number{levels[0].field}, func(_ protowire.Number, value []byte) bool {
		return d.descend(value, levels[1:], spec)
	})
}

// count counts the fields with low numbers. Bad bytes are met again later.
func count(raw []byte) (n [specTolerations + 1]int) {
	wire.Fields(raw, func(number protowire.Number, _, _ []byte) bool {
		if int(number) < len(n) {
			n[number]++
		}
		return true
	})
	return n
}

func (d *Decoder) spec(raw []byte, s *corev1.PodSpec) bool {
	n := count(raw)
	s.Volumes = slices.Grow(s.Volumes, n[specVolumes])
	s.Containers = slices.Grow(s.Containers, n[specContainers])
	s.InitContainers = slices.Grow(s.InitContainers, n[specInitContainers])
	s.Tolerations = slices.Grow(s.Tolerations, n[specTolerations])
	return wire.Split(raw, s, []protowire.Number{specContainers, specInitContainers}, func(number protowire.Number, value []byte) bool {
		containers := &s.Containers
		if number == specInitContainers {
			containers = &s.InitContainers
		}
		*containers = append(*containers, corev1.Container{})
		return d.container(value, &(*containers)[len(*containers)-1])
	})
}

func (d *Decoder) container(raw []byte, c *corev1.Container) bool {
	n := count(raw)
	if n[containerResources] > 1 {
		return false // the second would be merged into a map that is shared
	}
	c.Args = slices.Grow(c.Args, n[containerArgs])
	c.Ports = slices.Grow(c.Ports, n[containerPorts])
	c.Env = slices.Grow(c.Env, n[containerEnv])
	c.VolumeMounts = slices.Grow(c.VolumeMounts, n[containerVolumeMounts])
	return wire.Split(raw, c, []protowire.Number{containerResources}, func(_ protowire.Number, value []byte) bool {
		r := &c.Resources
		return d.list(value, resourcesLimits, r, &r.Limits) && d.list(value, resourcesRequests, r, &r.Requests) &&
			wire.Split(value, r, []protowire.Number{resourcesLimits, resourcesRequests}, func(protowire.Number, []byte) bool { return true })
	})
}

// list sets one of r's two lists, which has a field of raw for each entry.
func (d *Decoder) list(raw []byte, field protowire.Number, r *corev1.ResourceRequirements, list *corev1.ResourceList) bool {
	d.key = d.key[:0]
	ok := wire.Fields(raw, func(number protowire.Number, entry, _ []byte) bool {
		if number == field {
			d.key = protowire.AppendBytes(d.key, entry)
		}
		return true
	})
	if !ok || len(d.key) == 0 {
		return ok
	}
	for _, k := range d.known[:min(d.count, sharedLists)] {
		if bytes.Equal(k.entries, d.key) {
			*list = k.list
			return true
		}
	}
	if !wire.Fields(raw, func(number protowire.Number, _, whole []byte) bool {
		return number != field || r.Unmarshal(whole) == nil
	}) {
		return false
	}
	k := &d.known[d.count%sharedLists]
	k.entries, k.list, d.key = d.key, *list, k.entries
	d.count++
	return true
}
