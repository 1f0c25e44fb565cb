package podspec

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/randfill"
)

type message interface {
	runtime.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

var kinds = []func() message{
	func() message { return &corev1.Pod{} },
	func() message { return &appsv1.Deployment{} },
	func() message { return &appsv1.ReplicaSet{} },
	func() message { return &appsv1.StatefulSet{} },
	func() message { return &batchv1.Job{} },
}

func marshal(tb testing.TB, m interface{ Marshal() ([]byte, error) }) []byte {
	raw, err := m.Marshal()
	require.NoError(tb, err)
	return raw
}

// random fills every field, so that a field that Kubernetes adds is covered too. It
// draws from few resource lists, but more than a Decoder remembers.
func random(seed int64, object message) message {
	randfill.NewWithSeed(seed).NilChance(0.3).NumElements(1, 3).Funcs(
		func(list *corev1.ResourceList, c randfill.Continue) {
			if n := int64(c.Intn(sharedLists + 4)); n > 0 {
				*list = corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(n, resource.DecimalSI), corev1.ResourceMemory: resource.MustParse("1Mi")}
			}
		},
		func(*metav1.FieldsV1, randfill.Continue) {},
	).Fill(object)
	return object
}

func TestDecoderAgreesWithTheGeneratedOne(t *testing.T) {
	var d Decoder
	var got, want []message
	for turn := range int64(200) {
		if turn%50 == 49 {
			d.Reset()
		}
		seed := turn / 2 // the second of each finds its parts known
		kind := kinds[int(seed)%len(kinds)]
		raw, ours, theirs := marshal(t, random(seed, kind())), kind(), kind()
		require.True(t, In(ours))
		require.True(t, d.Unmarshal(raw, ours), "seed %d", seed)
		require.NoError(t, theirs.Unmarshal(raw))
		clear(raw)
		got, want = append(got, ours), append(want, theirs)
	}
	for seed := range want { // only now, since a later object might spoil a map that it shares
		require.Equal(t, want[seed], got[seed], "seed %d", seed)
	}
}

func podWith(lists ...corev1.ResourceList) *corev1.Pod {
	pod := &corev1.Pod{}
	for _, list := range lists {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Resources: corev1.ResourceRequirements{Requests: list, Limits: list}})
	}
	return pod
}

func TestEveryKindSharesUntilReset(t *testing.T) {
	for _, kind := range kinds {
		source := kind()
		spec, _ := locate(source)
		*spec = podWith(corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}).Spec
		var d Decoder
		address := func() uintptr {
			object := kind()
			require.True(t, d.Unmarshal(marshal(t, source), object))
			spec, _ := locate(object)
			r := spec.Containers[0].Resources
			require.Equal(t, reflect.ValueOf(r.Limits).Pointer(), reflect.ValueOf(r.Requests).Pointer(), "%T", object)
			t.Cleanup(func() { assert.Len(t, r.Limits, 1) }) // which keeps the address in use
			return reflect.ValueOf(r.Limits).Pointer()
		}
		first := address()
		assert.Equal(t, first, address())
		d.Reset()
		assert.NotEqual(t, first, address())
	}
}

func TestALoadSharesPartsWithinATenantAndAnAppendCopiesThem(t *testing.T) {
	raw := marshal(t, &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Env: []corev1.EnvVar{{Name: "A"}, {Name: "B"}, {Name: "C"}}}}}})
	var d Decoder
	env := func() []corev1.EnvVar {
		var pod corev1.Pod
		require.True(t, d.Unmarshal(raw, &pod))
		return pod.Spec.Containers[0].Env
	}
	d.Reset()
	first := env()
	assert.Same(t, &first[0], &env()[0])
	assert.Equal(t, 3, cap(first))
	d.Reset()
	assert.NotSame(t, &first[0], &env()[0])
}

func FuzzDecoder(f *testing.F) {
	wrap := func(number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
	}
	cpu, memory := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}, corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Mi")}
	plain := marshal(f, podWith(cpu, memory, cpu))
	twice := slices.Concat(marshal(f, &podWith(cpu).Spec.Containers[0]), marshal(f, &podWith(memory).Spec.Containers[0]))
	f.Add(uint8(0), plain)
	f.Add(uint8(0), plain[:len(plain)/2])
	f.Add(uint8(0), slices.Concat(plain, plain))
	f.Add(uint8(0), slices.Concat(plain, wrap(2, wrap(specContainers, twice))))
	f.Add(uint8(1), marshal(f, &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Template: corev1.PodTemplateSpec{Spec: podWith(cpu).Spec}}}))
	f.Fuzz(func(t *testing.T, which uint8, raw []byte) {
		kind := kinds[int(which)%len(kinds)]
		var d Decoder
		for turn := range 3 { // alone, as the first of a load, and with its parts known
			if turn == 1 {
				d.Reset()
			}
			if ours, theirs := kind(), kind(); d.Unmarshal(raw, ours) {
				require.NoError(t, theirs.Unmarshal(raw))
				require.Equal(t, theirs, ours)
			}
		}
	})
}
