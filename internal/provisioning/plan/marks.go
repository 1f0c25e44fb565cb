package plan

import "github.com/tenantry/tenantry/internal/provisioning/manifest"

// Marks are the names under which an install writes to an object. A patch has its own, so that
// no release of Tenantry takes a patched object for one that it may delete.
type Marks struct {
	Manager  string
	Selector string // finds the objects

	digest, entries string // annotations
}

// MarksOf returns an install's marks, on its own objects or on those that it patches.
func MarksOf(install string, patch bool) Marks {
	if patch {
		return Marks{install + "-patch", manifest.PatchPrefix + install, manifest.PatchPrefix + install, manifest.PatchEntriesPrefix + install}
	}
	return Marks{install, manifest.OwnerLabel + "=" + install, manifest.DigestAnnotation, manifest.EntriesAnnotation}
}
