package releasetest

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/testing/clustertest"
)

// requireKept fails for each name that the release has and this tree lacks.
func requireKept(t *testing.T, names func(tree) []string) {
	t.Helper()
	before := names(currentRelease(t))
	require.NotEmpty(t, before)
	now := map[string]bool{}
	for _, name := range names(today) {
		now[name] = true
	}
	for _, name := range before {
		if !now[name] && !strings.Contains(changelog(t), "`"+word.FindString(strings.TrimPrefix(name, commandOf.FindString(name)))+"`") {
			t.Errorf("the release has %q, and this tree does not; keep it, or name it in CHANGELOG.md", name)
		}
	}
	t.Logf("checked %d names", len(before))
}

var (
	// A name is known by its flag, or else by its command, key, metric or route.
	commandOf = regexp.MustCompile(`^tenantry[ \w]* (-\w, )?`)
	word      = regexp.MustCompile(`^[\w./-]+`)

	commandList = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
	flagLine    = regexp.MustCompile(`(?m)^  (?:(-\w),|   ) (--[\w-]+)`)
)

// commandLine lists a command, its flags and all that is under it, as the help gives them.
func commandLine(t *testing.T, v tree, path string) []string {
	help := output(t, v.tenantry(t, append(strings.Fields(path)[1:], "--help")...))
	names := []string{path}
	_, flags, _ := strings.Cut(help, "\nFlags:")
	for _, flag := range flagLine.FindAllStringSubmatch(flags, -1) {
		names = append(names, path+" "+flag[2])
		if flag[1] != "" {
			names = append(names, path+" "+flag[1]+", "+flag[2])
		}
	}
	if list := commandList.FindStringSubmatch(help); list != nil {
		for line := range strings.Lines(list[1]) {
			names = append(names, commandLine(t, v, path+" "+strings.Fields(line)[0])...)
		}
	}
	return names
}

func TestCompatOfCommandsAndFlags(t *testing.T) {
	t.Parallel()
	requireKept(t, func(v tree) []string {
		names := commandLine(t, v, "tenantry")
		require.Contains(t, names, "tenantry run -c, --config", "the help has another form")
		return names
	})
}

// settings flattens a config into "key: value" lines.
func settings(t *testing.T, prefix string, section map[string]any) (lines []string) {
	for key, value := range section {
		if inner, ok := value.(map[string]any); ok {
			lines = append(lines, settings(t, prefix+key+".", inner)...)
			continue
		}
		text, err := yaml.Marshal(value)
		require.NoError(t, err)
		lines = append(lines, prefix+key+": "+string(text))
	}
	return lines
}

// presetRules follow Fission's chart, and not our releases.
var presetRules = regexp.MustCompile(`(?m)^ {6}rules:\n( {8}.*\n)+`)

// An unknown key fails the check, and a key that is ignored changes the config that it prints.
func TestCompatOfConfigKeys(t *testing.T) {
	t.Parallel()
	requireKept(t, func(v tree) []string {
		var config map[string]any
		printed := output(t, v.tenantry(t, "check", "--offline", "--config", "testdata/every-key.yaml"))
		require.NoError(t, yaml.Unmarshal([]byte(presetRules.ReplaceAllString(printed, "")), &config), printed)
		return settings(t, "", config)
	})
}

func TestCompatOfExampleConfigs(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"examples/tenantry.yaml", "examples/platform-team/tenantry.yaml"} {
		output(t, today.tenantry(t, "check", "--offline", "--config", currentRelease(t).path(name)))
	}
}

var description = regexp.MustCompile(`fqName: "(\w+)".*variableLabels: (\{.*?\})`)

func TestCompatOfMetrics(t *testing.T) {
	t.Parallel()
	program, err := filepath.Abs("testdata/metrics/main.go")
	require.NoError(t, err)
	requireKept(t, func(v tree) (names []string) {
		for _, metric := range description.FindAllStringSubmatch(output(t, exec.Command("go", "run", "-C", string(v), program)), -1) {
			names = append(names, metric[1]+metric[2])
		}
		return names
	})
}

func TestCompatOfRoutes(t *testing.T) {
	t.Parallel()
	env := clustertest.Shared(t)
	kubeconfig := env.User(t, clustertest.Rule("", "namespaces", "list", "watch")).Kubeconfig(t)
	requireKept(t, func(v tree) (routes []string) {
		d := v.run(t, env, "--kubeconfig", kubeconfig, "--name", "routes", "--selector", env.Tenants(t).Selector, "--conditions=false")
		defer d.stop(t)
		for port, paths := range map[string][]string{
			d.public: {"/healthz", "/readyz", "/metrics"},
			d.admin: {
				"/", "/page.js", "/page.css", "/overview.json", "/api/v1/tenants",
				"/debug/pprof/", "/debug/pprof/heap", "/debug/pprof/symbol", "/debug/pprof/profile?seconds=1", "/debug/pprof/trace?seconds=0.1",
			},
		} {
			for _, path := range paths {
				_, contentType, err := get(port + path)
				if assert.NoError(t, err, "the daemon of %s", v) {
					routes = append(routes, path+" "+contentType)
				}
			}
		}
		return routes
	})
}
