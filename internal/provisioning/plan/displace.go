package plan

import (
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/tenantry/tenantry/internal/provisioning/manifest"
)

var subscript = regexp.MustCompile(`\[[^\]]*\]`)

// Obstacles returns ever wider sets of the fields that may be why the server refuses an update: those
// of others, and defaults, around the causes. trial gives the merge patch that has the update's result without some.
func (s Step) Obstacles(install string, causes []metav1.StatusCause) (scopes [][]Edit, trial func(without []Edit) []byte) {
	if _, tabled := immutable[s.Kind]; s.Op != Update || holdsKeys(s.Kind) || manifest.HoldsData(s.Kind) || tabled && len(s.Frozen(causes)) > 0 {
		return nil, nil
	}
	have := s.Live.Body()
	staying := slices.DeleteFunc(extrasOf(s.Object.Object, have.Object, ownersOf(have.GetManagedFields(), MarksOf(install, s.Patch).Manager)),
		func(x extra) bool { return x.ours && (!s.Patch || !x.theirs) })
	for wider, last := 0, false; !last; wider++ {
		var scope []Edit
		last = !slices.ContainsFunc(causes, func(cause metav1.StatusCause) bool { return len(namesOf(cause)) > wider })
		for _, x := range staying {
			near := func(cause metav1.StatusCause) bool {
				// In somebody else's object, a list's entry makes way only for its namesake.
				spared := s.Patch && x.path[len(x.path)-1].FieldName == nil && cause.Type != metav1.CauseTypeFieldValueDuplicate
				return !spared && leadsTo(x.path, namesOf(cause)[:max(len(namesOf(cause))-wider, 0)])
			}
			if !manifest.Within(x.name, "metadata", "status") && slices.ContainsFunc(causes, near) {
				scope = append(scope, x.Edit)
			}
		}
		if len(scope) > 0 && (len(scopes) == 0 || len(scope) > len(scopes[len(scopes)-1])) {
			scopes = append(scopes, scope)
		}
	}
	return scopes, func(without []Edit) []byte {
		result := s.Object.Object
		for _, x := range staying {
			if !x.In(without) {
				result = edited(result, x.Edit)
			}
		}
		return mergePatch(have.Object, result)
	}
}

// namesOf leaves out a cause's indexes, which count in a list that was never stored.
func namesOf(cause metav1.StatusCause) []string {
	return strings.Split(subscript.ReplaceAllString(cause.Field, ""), ".")
}

// leadsTo reports whether a field lies around or inside the one with these names.
func leadsTo(path fieldpath.Path, names []string) bool {
	path = slices.DeleteFunc(slices.Clone(path), func(element fieldpath.PathElement) bool { return element.FieldName == nil })
	n := min(len(path), len(names))
	return path[:n].Equals(pathOf(names[:n]...))
}
