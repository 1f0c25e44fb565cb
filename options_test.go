package tenantry_test

import (
	"context"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/tenantry/tenantry"
)

// unused is for managers that never send a request.
var unused = &rest.Config{Host: "https://tenantry.invalid"}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, o := range map[string]tenantry.Options{
		"set Options.Selector":        {},
		`bad selector "a in b"`:       {Selector: "a in b"},
		`Namespaces: bad name "Team"`: {Namespaces: []string{"Team"}},
		`Name: bad name "a/b"`:        {Selector: "a", Name: "a/b"},
		"Shards is -1":                {Selector: "a", Shards: -1},
		"Shards is 2000":              {Selector: "a", Shards: 2000},
		"Workers is -1":               {Selector: "a", Workers: -1},
		"MaxLoads is -1":              {Selector: "a", MaxLoads: -1},
		"Resync is 30ns":              {Selector: "a", Resync: 30},
		"Conditions needs a Selector": {Namespaces: []string{"a"}, Conditions: true},
		"Requires needs a Selector":   {Namespaces: []string{"a"}, Requires: []string{"b"}},
		"would wait for itself":       {Selector: "a", Requires: []string{"tenantry"}},
		"Coordination.Namespace":      {Selector: "a", Coordination: &tenantry.Coordination{}},
		"LeaseDuration is 1.5s":       {Selector: "a", Coordination: &tenantry.Coordination{Namespace: "a", LeaseDuration: 1500 * time.Millisecond}},
	} {
		_, err := tenantry.New(unused, o)
		assert.ErrorContains(t, err, want)
	}
}

func TestBadSubscribersAndWatchesAreNamed(t *testing.T) {
	m, err := tenantry.New(unused, tenantry.Options{Selector: "a"})
	require.NoError(t, err)
	subscribe := func(name string, beforeCaches bool, after ...string) error {
		return m.Subscribe(tenantry.Subscriber{
			Name: name, After: after, BeforeCaches: beforeCaches,
			Add:    func(context.Context, tenantry.Tenant) error { return nil },
			Remove: func(context.Context, tenantry.Tenant, tenantry.Reason) error { return nil },
		})
	}
	assert.ErrorContains(t, m.Subscribe(tenantry.Subscriber{Name: "a"}), "needs both Add and Remove")
	assert.ErrorContains(t, subscribe("", false), "needs a Name")
	require.NoError(t, subscribe("a", false, "b"))
	assert.ErrorContains(t, subscribe("a", false), "already in use")
	assert.ErrorContains(t, subscribe("b", false, "a"), "cycle: a -> b -> a")
	assert.ErrorContains(t, subscribe("c", true, "a"), "is BeforeCaches")
	assert.ErrorContains(t, m.Run(t.Context()), `After "b", which is not subscribed`)

	_, err = tenantry.Watch[*corev1.Pod](m, tenantry.WatchOptions{LabelSelector: "a in b"})
	assert.ErrorContains(t, err, "bad LabelSelector")
	_, err = tenantry.Watch[*corev1.Pod](m, tenantry.WatchOptions{FieldSelector: "a"})
	assert.ErrorContains(t, err, "bad FieldSelector")
	_, err = tenantry.Watch[*corev1.Pod](m, tenantry.WatchOptions{GVK: configMapKind})
	assert.ErrorContains(t, err, "is a Pod")
	_, err = tenantry.Watch[*widget](m, tenantry.WatchOptions{})
	assert.ErrorContains(t, err, "not in Options.Scheme")
	_, err = tenantry.Watch[*unstructured.Unstructured](m, tenantry.WatchOptions{})
	assert.ErrorContains(t, err, "GVK needs")
}

func TestNewReadsNoFileAndRunNamesAMissingOne(t *testing.T) {
	config := rest.CopyConfig(unused)
	config.CAFile = t.TempDir() + "/missing.crt"
	m, err := tenantry.New(config, tenantry.Options{Selector: "a"})
	require.NoError(t, err)
	assert.ErrorContains(t, m.Run(t.Context()), "missing.crt")
	assert.ErrorContains(t, m.Run(t.Context()), "already called")
}

func TestTheLibraryStaysLight(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "k8s.io/client-go/rest")
	for _, heavy := range []string{"controller-runtime", "spf13/cobra", "goleak"} {
		assert.NotContains(t, string(out), heavy)
	}
}
