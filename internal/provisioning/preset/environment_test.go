package preset_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/provisioning/preset"
)

type env map[string]string

func (e env) get(name string) string { return e[name] }

func TestVariablesGiveTheStaticTenants(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		env  env
		want []string
	}{
		{env{}, []string{"default"}},
		{env{"FISSION_RESOURCE_NAMESPACES": " , ,"}, []string{"default"}},
		{env{"FISSION_DEFAULT_NAMESPACE": "a"}, []string{"a"}},
		{env{"FISSION_DEFAULT_NAMESPACE": "b", "FISSION_RESOURCE_NAMESPACES": "a,, b ,c,a\n"}, []string{"b", "a", "c"}},
		{env{"FISSION_FUNCTION_NAMESPACE": "f", "FISSION_BUILDER_NAMESPACE": "b"}, []string{"default", "f", "b"}},
		{env{"FISSION_FUNCTION_NAMESPACE": "default", "FISSION_BUILDER_NAMESPACE": "default"}, []string{"default"}},
	} {
		n, err := preset.FromEnv(tc.env.get)
		require.NoError(t, err)
		assert.Equal(t, tc.want, n.Tenants(), "%v", tc.env)
	}
}

func TestABadNameIsReportedWithItsVariable(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"FISSION_DEFAULT_NAMESPACE", "FISSION_RESOURCE_NAMESPACES", "FISSION_FUNCTION_NAMESPACE", "FISSION_BUILDER_NAMESPACE"} {
		_, err := preset.FromEnv(env{variable: "Team A"}.get)
		assert.ErrorContains(t, err, variable+`: "Team A" is not`)
	}
}
