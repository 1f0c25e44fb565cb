// Package docstest checks the commands that the docs show. It is in this module for the shell parser.
package docstest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

const top = "../.."

var (
	block       = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	prompted    = regexp.MustCompile(`(?m)^\$ (.*)$`)
	inline      = regexp.MustCompile("`((?:tenantry|make|go|kubectl|helm) [^`]+)`")
	loneFlag    = regexp.MustCompile("`(--[a-z][a-z-]*)")
	placeholder = regexp.MustCompile(`<(\w+)>`)
	inTheClone  = regexp.MustCompile(`^(\./)?(\.ci|bench|cmd|compat|deploy|examples|shard)(/|$)`)

	// Of these, only the paths are checked: they are the shell's, or need not be installed.
	others = []string{"cd", "test", "docker", "jq"}
)

// The tutorials are left out, since they are run.
func TestCommandsInTheDocsAreUnderstood(t *testing.T) {
	pages, err := filepath.Glob(top + "/docs/*/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	c := newChecker(t)
	flags := map[string]string{}
	for _, page := range append(pages, top+"/README.md", top+"/CHANGELOG.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		prose := block.ReplaceAllString(string(text), "")
		scripts := firstGroups(inline, prose)
		for _, b := range block.FindAllStringSubmatch(string(text), -1) {
			if b[1] == "console" {
				scripts = append(scripts, firstGroups(prompted, b[2])...)
			} else if b[1] == "sh" && filepath.Base(page) != "tutorial.md" {
				scripts = append(scripts, b[2])
			}
		}
		for _, script := range scripts {
			assert.NoError(t, c.script(script), page)
		}
		for _, flag := range firstGroups(loneFlag, prose) {
			flags[flag] = page
		}
	}
	require.NotEmpty(t, flags)
	for flag, page := range flags {
		assert.True(t, regexp.MustCompile(flag+`\s`).MatchString(c.helps.String()), "%s: no command in the docs has %s", page, flag)
	}
}

func TestWrongCommandsAreFound(t *testing.T) {
	c := newChecker(t)
	for script, cause := range map[string]string{
		"tenantry diff --config a | tenantry aprove": "aprove",
		"tenantry diff --wait soon":                  "soon",
		"go run ./cmd/loadtest churn --tennants 5":   "tennants",
		"go run ./cmd/loadtest chum":                 "chum",
		"go instal ./cmd/tenantry":                   "instal",
		"kubectl wait namespace/a --four=delete":     "four",
		"helm install a deploy/helm/gone":            "deploy/helm/gone",
		"helm install a b --create-namespaces":       "create-namespaces",
		"make tset":                                  "tset",
		"make demo TENANT=5":                         "TENANT",
		"tenantri status":                            "tenantri",
		"make 'demo":                                 "quote",
	} {
		assert.ErrorContains(t, c.script(script), cause, script)
	}
}

func firstGroups(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

type checker struct {
	home, makefile string
	helps          strings.Builder
}

func newChecker(t *testing.T) *checker {
	t.Helper()
	makefile, err := os.ReadFile(top + "/Makefile")
	require.NoError(t, err)
	return &checker{home: t.TempDir(), makefile: string(makefile)}
}

// script checks each command of a piece of shell, with every variable empty.
func (c *checker) script(text string) error {
	file, err := syntax.NewParser().Parse(strings.NewReader(placeholder.ReplaceAllString(text, "$1")), "")
	if err != nil {
		return fmt.Errorf("%s: %w", text, err)
	}
	var problems []error
	syntax.Walk(file, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 {
			words, err := expand.Fields(nil, call.Args...)
			if err == nil {
				err = c.command(words)
			}
			if err != nil {
				problems = append(problems, fmt.Errorf("%q: %w", words, err))
			}
		}
		return true
	})
	return errors.Join(problems...)
}

func (c *checker) command(words []string) error {
	for _, word := range words {
		if _, err := os.Stat(filepath.Join(top, word)); err != nil && inTheClone.MatchString(word) {
			return err
		}
	}
	switch program, args := words[0], words[1:]; {
	case program == "tenantry":
		return c.help(top+"/bin/tenantry", args)
	case program == "kubectl" || program == "helm":
		return c.help(program, args)
	case program == "go" && len(args) > 1 && args[1] == "./cmd/loadtest":
		return c.help(top+"/bin/loadtest", args[2:])
	case program == "go":
		return c.run("go", "help", args[0])
	case program == "make":
		return c.targets(args)
	case slices.Contains(others, program) || inTheClone.MatchString(program):
		return nil
	}
	return errors.New("this test does not know the program")
}

// help has a program read its subcommand and flags, and then do nothing.
func (c *checker) help(program string, args []string) error {
	return c.run(program, append([]string{"--help=true"}, args...)...)
}

// run gives a program a home of its own, so that it cannot find the developer's cluster.
func (c *checker) run(program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"HOME=" + c.home, "PATH=" + os.Getenv("PATH")}
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	c.helps.Write(output)
	return nil
}

func (c *checker) targets(args []string) error {
	for _, arg := range args {
		wanted := "\n" + arg + ":"
		if name, _, isVariable := strings.Cut(arg, "="); isVariable {
			wanted = "$(" + name + ")"
		}
		if !strings.Contains(c.makefile, wanted) {
			return fmt.Errorf("the Makefile has no %s", strings.TrimSpace(wanted))
		}
	}
	return nil
}
