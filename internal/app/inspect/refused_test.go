package inspect

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantry/tenantry/internal/provisioning/policy"
)

func TestStatusGivesEachRefusalOnce(t *testing.T) {
	refusing := policy.Process{Refused: "a typo\x1b[2J"}
	record := &policy.Record{Roster: policy.Roster{Processes: map[string]policy.Process{"a": refusing, "b": refusing, "c": {}}}}
	var out strings.Builder
	Printer{Out: &out}.Status(Stored{Records: []Record{{Component: "shop", Namespace: "ops", Record: record}}}.Status())
	assert.Regexp(t, `CONFIG NOT IN FORCE\nshop +2 +ops +a typo\\x1b\[2J\n$`, out.String())
}
