package merge

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tenantry/tenantry/internal/kube/wire"
)

// A shelf is a folder in which kept objects outlast their source and the process. It has a folder for each
// namespace, and in that a file for each key.
type shelf string

type shelved struct {
	Key          string
	Version, UID uint64
	Format       wire.Format
	Raw          []byte
}

func (sh shelf) file(namespace string, key Key) string {
	name := fmt.Appendf(nil, "%q %q %q %d", key.Resource.Path(""), key.Labels, key.Fields, key.Form)
	return filepath.Join(string(sh), namespace, fmt.Sprintf("%x", sha256.Sum256(name)))
}

func (sh shelf) namespaces() (names []string) {
	entries, _ := os.ReadDir(string(sh)) // New has made it
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (sh shelf) clear(namespace string) error {
	if sh == "" {
		return nil
	}
	return os.RemoveAll(filepath.Join(string(sh), namespace))
}

// save stores what a source has kept of a namespace. A Table is for a person, and is no use without its columns.
func (sh shelf) save(s *Source, namespace string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.shares[namespace]
	if t == nil || s.key.Form.IsTable() {
		return nil
	}
	objects := make([]shelved, 0, len(t.objects))
	for _, o := range t.objects {
		if err := s.packer.Unpack(o.packed, func(format wire.Format, raw []byte) error {
			objects = append(objects, shelved{o.key, o.Version, o.uid, format, bytes.Clone(raw)})
			return nil
		}); err != nil {
			return err
		}
	}
	var content bytes.Buffer
	path := sh.file(namespace, s.key)
	if err := errors.Join(gob.NewEncoder(&content).Encode(objects), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	if err := os.WriteFile(path+".partial", content.Bytes(), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".partial", path)
}

// restore gives a new source what was kept for its key.
func (sh shelf) restore(s *Source) error {
	for _, namespace := range sh.namespaces() {
		path := sh.file(namespace, s.key)
		content, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var objects []shelved
		if err == nil {
			err = gob.NewDecoder(bytes.NewReader(content)).Decode(&objects)
		}
		if err != nil {
			return fmt.Errorf("cannot read what was kept of %s: %w; delete %s to have those objects reported as deleted", namespace, err, path)
		}
		t := &share{source: s, name: namespace, stop: func() {}, kept: true}
		s.shares[namespace] = t
		for _, o := range objects {
			t.put(&Object{Version: o.Version, key: o.Key, uid: o.UID, packed: s.packer.Pack(o.Format, o.Raw)})
		}
	}
	return nil
}
