package main

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// evict takes a binary out of the page cache. RSS counts the pages of it that are mapped, and
// the kernel maps more of a file that was just written, so both bundles start from disk.
func evict(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}
