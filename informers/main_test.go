package informers_test

import (
	"flag"
	"testing"

	"github.com/tenantry/tenantry/leak/leaktest"
)

func TestMain(m *testing.M) {
	// Defaults only: the command line is parsed later. -rapid.seed=0 picks a random seed.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "50", "rapid.steps": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	leaktest.Main(m)
}
