package podspec

import (
	"bytes"
	"cmp"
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
	containerLiveness     = 10
	containerReadiness    = 11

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
	parts *parts // nil until the first Reset
}

type knownList struct {
	entries []byte
	list    corev1.ResourceList
}

// Reset keeps later objects from sharing with earlier ones. It says that many objects
// follow, so from then on they share their equal environments, volumes and the like too.
func (d *Decoder) Reset() {
	if d.parts == nil {
		d.parts = &parts{}
	}
	d.count = 0
	d.parts.round++
}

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

var (
	specParts      = []protowire.Number{specVolumes, specContainers, specInitContainers, specTolerations}
	containerParts = []protowire.Number{containerArgs, containerPorts, containerEnv, containerResources, containerVolumeMounts, containerLiveness, containerReadiness}
)

func (d *Decoder) spec(raw []byte, s *corev1.PodSpec) bool {
	var runs [specTolerations + 1]wire.Run
	again := s.Volumes != nil || s.Tolerations != nil // a second spec would be merged into what is shared
	if again || !wire.Runs(raw, runs[:]) {
		return false
	}
	p := cmp.Or(d.parts, &unshared)
	s.Containers = slices.Grow(s.Containers, runs[specContainers].Count)
	s.InitContainers = slices.Grow(s.InitContainers, runs[specInitContainers].Count)
	return setSlice(&p.volumes, p.round, runs[specVolumes], s, &s.Volumes) &&
		setSlice(&p.tolerations, p.round, runs[specTolerations], s, &s.Tolerations) &&
		wire.Split(raw, s, specParts, func(number protowire.Number, value []byte) bool {
			switch number {
			case specContainers:
				return d.container(value, &s.Containers)
			case specInitContainers:
				return d.container(value, &s.InitContainers)
			default:
				return true
			}
		})
}

// container appends one.
func (d *Decoder) container(raw []byte, to *[]corev1.Container) bool {
	var runs [containerReadiness + 1]wire.Run
	if !wire.Runs(raw, runs[:]) || runs[containerResources].Count > 1 { // a second would be merged into a map that is shared
		return false
	}
	*to = append(*to, corev1.Container{})
	c, p := &(*to)[len(*to)-1], cmp.Or(d.parts, &unshared)
	return setSlice(&p.args, p.round, runs[containerArgs], c, &c.Args) &&
		setSlice(&p.ports, p.round, runs[containerPorts], c, &c.Ports) &&
		setSlice(&p.env, p.round, runs[containerEnv], c, &c.Env) &&
		setSlice(&p.mounts, p.round, runs[containerVolumeMounts], c, &c.VolumeMounts) &&
		p.setProbe(runs[containerLiveness], c, &c.LivenessProbe) &&
		p.setProbe(runs[containerReadiness], c, &c.ReadinessProbe) &&
		wire.Split(raw, c, containerParts, func(number protowire.Number, value []byte) bool {
			return number != containerResources || d.resources(value, &c.Resources)
		})
}

func (d *Decoder) resources(raw []byte, r *corev1.ResourceRequirements) bool {
	return d.list(raw, resourcesLimits, r, &r.Limits) && d.list(raw, resourcesRequests, r, &r.Requests) &&
		wire.Split(raw, r, []protowire.Number{resourcesLimits, resourcesRequests}, func(protowire.Number, []byte) bool { return true })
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
