package config_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/app/config"
)

func TestMisplacedOrMistypedAnnotationGetsItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"- apiVersion: v1\n  kind: Secret\n  metadata:\n    name: a\n    annotations:\n      a: b\n      tenantry.com/when: env=prod": `c.yaml:11: metadata.annotations.tenantry.com/when: unknown annotation; did you mean "tenantry.io/when"?`,

		"- kind: List\n  metadata:\n    annotations: {tenantry.io/when: env=prod}\n  items: []": `c.yaml:7: "tenantry.io/when" has no effect on a List`,
	} {
		_, err := config.Parse("c.yaml", []byte(objects(text)))
		assert.ErrorContains(t, err, want)
	}
}

func TestQuantityThatWouldTakeHoursIsRefused(t *testing.T) {
	for _, quantity := range []string{"1e-999999999", "1.0000000000000000000001e999999999", "1e999999999", strings.Repeat("7", 1<<14)} {
		for _, text := range []string{quantity, "$(annotation:a:-" + quantity + ")"} {
			_, err := config.Parse("c.yaml", []byte(objects("- {apiVersion: v1, kind: ResourceQuota, metadata: {name: a}, spec: {hard: {cpu: "+text+"}}}")))
			require.ErrorContains(t, err, "c.yaml:5: spec.hard.cpu")
			assert.ErrorContains(t, err, "such as 500m or 2Gi")
			assert.Less(t, len(err.Error()), 1000)
		}
	}
}

func TestWhatOnlyOneTenantCanHaveGetsAWarning(t *testing.T) {
	const service, claim = "kind: Service, metadata: {name: a}, ", "kind: PersistentVolumeClaim, metadata: {name: a}, "
	for object, want := range map[string]string{
		service + "spec: {clusterIP: 10.0.0.7}":                                   `spec.clusterIP: only one tenant's Service "a" can have "10.0.0.7"; remove the field`,
		service + "spec: {ports: [{port: 1}, {port: 2, nodePort: 30001}]}":        "spec.ports.1.nodePort: only one tenant's",
		claim + "spec: {volumeName: pvc-1}":                                       "spec.volumeName: only one tenant's",
		claim + "spec: {volumeName: $(NAMESPACE)}":                                "",
		service + "spec: {clusterIP: None, ports: [{port: 1}]}":                   "",
		"kind: Service, metadata: {name: a, uid: u}, spec: {clusterIP: 10.0.0.7}": "",
	} {
		warnings := parse(t, objects("- {apiVersion: v1, "+object+"}")).Warnings
		assert.Equal(t, want == "", len(warnings) == 0, object)
		assert.Contains(t, strings.Join(warnings, "\n"), want)
	}
}
