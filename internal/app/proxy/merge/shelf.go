package merge

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	bolt "go.etcd.io/bbolt"

	"github.com/tenantry/tenantry/internal/kube/pack"
	"github.com/tenantry/tenantry/internal/kube/wire"
)

// shelfLife is how long a key's objects are stored after its source has ended.
const shelfLife = 7 * 24 * time.Hour

// A shelf is a file with every object as it was last delivered. A change is stored before it is delivered, so
// a tenant's objects can be kept even if it leaves after a crash. A nil shelf stores nothing.
//
// It has a bucket for each key, whose sequence is the time of its last use, and in that a bucket for each
// namespace. An object is its version, the hash of its UID, and its bytes, packed with no dictionary.
type shelf struct {
	db    *bolt.DB
	log   logr.Logger
	plain pack.Packer
}

const shelvedHeader = 16

func openShelf(path string, log logr.Logger) (*shelf, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second})
	if err != nil {
		return nil, fmt.Errorf("cannot open %s, which has the kept objects: %w; stop any other proxy that uses it, or delete it to have them reported as deleted", path, err)
	}
	return &shelf{db: db, log: log}, nil
}

func (k Key) bucket() []byte {
	return fmt.Appendf(nil, "%q %q %q %d", k.Resource.Path(""), k.Labels, k.Fields, k.Form)
}

// update only logs a failure: memory still has the objects, and the client must go on hearing of changes.
func (sh *shelf) update(change func(*bolt.Tx) error) {
	if sh == nil {
		return
	}
	if err := sh.db.Update(change); err != nil {
		sh.log.Error(err, "Cannot store the objects to keep, so they may not outlast a restart", "file", sh.db.Path())
	}
}

// edit changes what is stored of a share. A Table is for a person, and is no use without its columns.
func (sh *shelf) edit(t *share, change func(source *bolt.Bucket, namespace []byte) error) {
	if t.source.key.Form.IsTable() {
		return
	}
	sh.update(func(tx *bolt.Tx) error {
		source, err := tx.CreateBucketIfNotExists(t.source.key.bucket())
		if err != nil {
			return err
		}
		return errors.Join(source.SetSequence(uint64(time.Now().Unix())), change(source, []byte(t.name)))
	})
}

func (sh *shelf) put(source *bolt.Bucket, t *share, o *Object) error {
	objects, err := source.CreateBucketIfNotExists([]byte(t.name))
	if err != nil {
		return err
	}
	return t.source.packer.Unpack(o.packed, func(format wire.Format, raw []byte) error {
		header := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, o.Version), o.uid)
		return objects.Put([]byte(o.key), append(header, sh.plain.Pack(format, raw)...))
	})
}

func (sh *shelf) note(t *share, o *Object, deleted bool) {
	sh.edit(t, func(source *bolt.Bucket, namespace []byte) error {
		if objects := source.Bucket(namespace); deleted && objects != nil {
			return objects.Delete([]byte(o.key))
		} else if deleted {
			return nil
		}
		return sh.put(source, t, o)
	})
}

// replace writes nothing for a list that is as the share has it, as most are after a restart.
func (sh *shelf) replace(t *share, list map[string]*Object) {
	if sh == nil || maps.EqualFunc(t.objects, list, (*Object).same) {
		return
	}
	sh.edit(t, func(source *bolt.Bucket, namespace []byte) error {
		err := dropBucket(source, namespace)
		for _, o := range list {
			err = errors.Join(err, sh.put(source, t, o))
		}
		return err
	})
}

func dropBucket(source *bolt.Bucket, namespace []byte) error {
	if source.Bucket(namespace) == nil {
		return nil
	}
	return source.DeleteBucket(namespace)
}

func (sh *shelf) drop(namespace string) {
	sh.update(func(tx *bolt.Tx) error {
		return tx.ForEach(func(_ []byte, source *bolt.Bucket) error { return dropBucket(source, []byte(namespace)) })
	})
}

// expire drops the keys that have not been in use for the shelf's life.
func (sh *shelf) expire(inUse []Key, now time.Time) {
	sh.update(func(tx *bolt.Tx) (err error) {
		for _, key := range inUse {
			if source := tx.Bucket(key.bucket()); source != nil {
				err = errors.Join(err, source.SetSequence(uint64(now.Unix())))
			}
		}
		var old [][]byte
		_ = tx.ForEach(func(name []byte, source *bolt.Bucket) error { // it fails only as this function does
			if now.Sub(time.Unix(int64(source.Sequence()), 0)) > shelfLife {
				old = append(old, slices.Clone(name))
			}
			return nil
		})
		for _, name := range old {
			err = errors.Join(err, tx.DeleteBucket(name))
		}
		return err
	})
}

func (sh *shelf) namespaces() map[string]bool {
	names := map[string]bool{}
	_ = sh.db.View(func(tx *bolt.Tx) error { // it fails only once the file is closed
		return tx.ForEach(func(_ []byte, source *bolt.Bucket) error {
			return source.ForEachBucket(func(name []byte) error { names[string(name)] = true; return nil })
		})
	})
	return names
}

// restore gives a new source what is stored for its key, as if every tenant had left.
func (sh *shelf) restore(s *Source) error {
	if sh == nil {
		return nil
	}
	return sh.db.View(func(tx *bolt.Tx) error {
		source := tx.Bucket(s.key.bucket())
		if source == nil {
			return nil
		}
		return source.ForEachBucket(func(namespace []byte) error {
			t := &share{source: s, name: string(namespace), stop: func() {}, kept: true}
			s.shares[t.name] = t
			return source.Bucket(namespace).ForEach(func(key, value []byte) error {
				t.put(&Object{
					key: string(key), Version: binary.BigEndian.Uint64(value), uid: binary.BigEndian.Uint64(value[8:]),
					packed: slices.Clone(value[shelvedHeader:]),
				})
				return nil
			})
		})
	})
}
