package plan

import "github.com/tenantry/tenantry/internal/provisioning/manifest"

// Marks are the names under which an install writes to an object. A patch has its own, so that
// no release of Tenantry takes a patched object for one that it may delete.
type Marks struct {
	Manager  string
	Selector string // finds the objects

	// Annotations. The stamp says how to undo our work: it is an object's origin, or what a patch has replaced.
	digest, entries, stamp, hint string
}

const patchSuffix = "-patch"

// MarksOf returns an install's marks, on its own objects or on those that it patches.
func MarksOf(install string, patch bool) Marks {
	hint := manifest.RewrittenPrefix + install
	if patch {
		label := manifest.PatchPrefix + install
		return Marks{install + patchSuffix, label, label, manifest.PatchEntriesPrefix + install, manifest.PatchBeforePrefix + install, hint}
	}
	return Marks{install, manifest.OwnerLabel + "=" + install, manifest.DigestAnnotation, manifest.EntriesAnnotation, manifest.OriginAnnotation, hint}
}

// Restorer is the field manager of what an install puts back for others. It is theirs again, so no apply of ours removes it.
func Restorer(install string) string { return install + "-restored" }

// The origins of an object.
const (
	created = "created"
	adopted = "adopted"
	given   = "once"    // we created it, and left it to the tenant
	unknown = "unknown" // an earlier release stored too little to tell
)
