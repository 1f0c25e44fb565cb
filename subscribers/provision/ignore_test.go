package provision_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestIgnoredFieldsAreSetOnceAndThenLeftToOthers(t *testing.T) {
	for name, mode := range map[string][]string{"merge": nil, "exact": {exact}} {
		t.Run(name, func(t *testing.T) {
			in := newInstall(t)
			names := in.tenants.Create(t, 2)
			edited, untouched := names[0], names[1]
			version := func(n string) []string {
				app := strings.Replace(workload("Deployment", "w", "replicas: "+n+", minReadySeconds: "+n), "app:1", "app:"+n, 1)
				limits := `{apiVersion: v1, kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Pod, max: {cpu: "` + n + `", memory: ` + n + `Gi}}]}}`
				return []string{
					steered(app, append(mode, `ignore: "spec.replicas, spec.template.spec.containers[0].image"`)...),
					steered(configMap("settings", `{app: v`+n+`, app.conf: v`+n+`, gone: v`+n+`}`), append(mode, `ignore: "data.app.conf, data.gone"`)...),
					steered(limits, append(mode, `ignore: "spec.limits[0].max.cpu"`)...),
				}
			}
			app, limits := version("2")[0], version("2")[2]
			state := func(ns string) []any {
				containers, _ := in.value(ns, app, "spec", "template", "spec", "containers").([]any)
				items, _ := in.value(ns, limits, "spec", "limits").([]any)
				return []any{
					in.value(ns, app, "spec", "replicas"), in.value(ns, app, "spec", "minReadySeconds"), containers[0].(map[string]any)["image"],
					in.value(ns, settings, "data"), items[0].(map[string]any)["max"],
				}
			}
			in.start(version("2")...).waitActive(names...).stop()

			_, err := in.env.Dynamic.Resource(deployments).Namespace(edited).Patch(t.Context(), "app", types.MergePatchType,
				[]byte(`{"spec":{"replicas":9}}`), metav1.PatchOptions{FieldManager: "autoscaler"}, "scale")
			require.NoError(t, err)
			in.edit(edited, app, `{spec: {template: {spec: {containers: [{name: main, image: "app:9"}]}}}}`)
			in.edit(edited, settings, `{data: {app.conf: theirs, gone: null}}`)
			in.edit(edited, limits, `{spec: {limits: [{type: Pod, max: {cpu: "9", memory: 2Gi}}]}}`)
			in.assertSettled(edited, version("2")...)

			in.start(version("3")...).waitHealthy(edited).waitHealthy(untouched).stop()
			assert.Equal(t, []any{
				int64(9), int64(3), "app:9", map[string]any{"app": "v3", "app.conf": "theirs"}, map[string]any{"cpu": "9", "memory": "3Gi"},
			}, state(edited))
			assert.Equal(t, []any{
				int64(2), int64(3), "app:2", map[string]any{"app": "v3", "app.conf": "v2", "gone": "v2"}, map[string]any{"cpu": "2", "memory": "3Gi"},
			}, state(untouched))
			in.assertSettled(edited, version("3")...)
		})
	}
}
