package store

import (
	"crypto/rand"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"

	"github.com/tenantry/tenantry/internal/kube/pack"
	"github.com/tenantry/tenantry/internal/kube/wire"
)

func noise(n int) []byte {
	raw := make([]byte, n)
	_, _ = rand.Read(raw) // it never fails
	return raw
}

func TestWhatIsPackedComesBackUnderEveryDictionary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var p pack.Packer
		var packing sync.WaitGroup
		pieces := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 1, 300), 1, 8).Draw(t, "pieces")
		repeats := rapid.SliceOfN(rapid.IntRange(0, 200), 3, 3).Draw(t, "repeats")
		objects, results := make([][]byte, 300), make([]pack.Packed, 300)
		for i := range objects {
			objects[i] = slices.Concat(pieces[i%len(pieces)], slices.Repeat(pieces[i/7%len(pieces)], repeats[i%3]))
		}
		for worker := range 3 {
			packing.Go(func() {
				for i := worker; i < len(objects); i += 3 {
					p.Learn(objects[i])
					results[i] = p.Pack(wire.Format(i%2), objects[i])
				}
			})
		}
		packing.Wait()
		for i, result := range results {
			require.Equal(t, len(objects[i]), result.Size())
			require.NoError(t, p.Unpack(result, func(format wire.Format, raw []byte) error {
				assert.Equal(t, wire.Format(i%2), format)
				assert.Equal(t, objects[i], raw)
				return nil
			}))
		}
	})
}

func TestObjectsShareWhatTheyRepeatButSecretsDoNot(t *testing.T) {
	common := noise(1000)
	last := func(kind string) int {
		c, it := &Codec[Object]{GVK: schema.GroupVersionKind{Version: "v1", Kind: kind}}, &Item[Object]{}
		for range 500 {
			it.packed = c.pack(wire.Protobuf, append(noise(100), common...))
		}
		return len(it.packed)
	}
	assert.Less(t, last("ConfigMap"), 200)
	assert.Greater(t, last("Secret"), 1100)
}
