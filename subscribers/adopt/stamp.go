package adopt

import (
	"regexp"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantry/tenantry"
)

// stampFormat is stored in the cluster, so later releases must read it. A bare
// number would not do: another program's random id can be all digits.
var stampFormat = regexp.MustCompile(`^epoch-(\d+)\.[a-z0-9]+$`)

// StampFor returns the stamp of this process's present ownership of t, such as
// "epoch-4711.k3v7q2mx5a". It is a valid label value.
func (a *Adopter) StampFor(t tenantry.Tenant) string {
	return "epoch-" + strconv.FormatUint(t.Epoch, 10) + "." + a.instance
}

// Stamp marks an object that is about to be created or updated in t, so that the next
// owner adopts it. A stamp of a higher epoch stays. Do not stamp a Pod template: the
// next stamp would cause a rollout.
func (a *Adopter) Stamp(t tenantry.Tenant, object metav1.Object) {
	if stamp, _ := a.stampOf(object); epochOf(stamp) > t.Epoch {
		return
	}
	// The map is copied because it may be shared with a Pod template or a cache.
	annotations := labels.Merge(object.GetAnnotations(), labels.Set{a.options.StampKey: a.StampFor(t)})
	object.SetAnnotations(annotations)
}

func (a *Adopter) stampOf(object metav1.Object) (stamp string, stamped bool) {
	stamp, stamped = object.GetAnnotations()[a.options.StampKey]
	if !stamped && a.options.LegacyLabel != "" {
		stamp, stamped = object.GetLabels()[a.options.LegacyLabel]
	}
	return stamp, stamped
}

// epochOf is 0 for a stamp that another program wrote.
func epochOf(stamp string) uint64 {
	match := stampFormat.FindStringSubmatch(stamp)
	if match == nil {
		return 0
	}
	epoch, _ := strconv.ParseUint(match[1], 10, 64) // too large a number gives the largest
	return epoch
}
