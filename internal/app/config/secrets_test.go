package config_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantry/tenantry/internal/app/config"
)

func TestNoMessagePrintsAPassword(t *testing.T) {
	const head = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n"
	texts := []string{
		"hunter2", head + "---\nhunter2", head + "stringData: hunter2", head + "data: hunter2", head + "immutable: true\n  hunter2",
		head + "stringData: {a:hunter2}", head + "stringData: {<<: hunter2}", head + "stringData:\n  a=hunter2: b",
		head + "stringData:\n  a: b\nb=hunter2: c", "{apiVersion: v1, kind: Secret, stringData: a,hunter2}",
		"{apiVersion: v1, kind: Secret, hunter2}", "|\n  " + strings.ReplaceAll("stringData: {a: hunter2}\n"+head, "\n", "\n  "),
		"apiVersion: v1\nstringData: {a: !!int hunter2}",
		"apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\n  annotations: {copy: '{\"data\": {\"a\": \"hunter2\"}}'}",
	}
	for _, value := range []string{
		"hunter2", "*hunter2", "!hunter2", "!!hunter2", "!a!hunter2", "!<hunter2>", "&hunter2", "@hunter2", "%hunter2", "|hunter2", `"hunter2`, `"\hunter2"`,
		"[hunter2]", "{hunter2}", "{hunter2,hunter2}", "a,hunter2", "a,hunter2,hunter2", "hunter2: a", "$(hunter2)", "$(label:hunter2!)", "$(label:hunter2",
	} {
		for _, field := range []string{"data", "stringData"} {
			texts = append(texts, head+field+":\n  a: "+value, head+field+": {a: "+value+"}")
		}
	}
	for _, text := range texts {
		inFile, fileErr := tree{"a.yaml": text}.load(t, "a.yaml")
		inline, inlineErr := config.Parse("c.yaml", []byte(objects(text)))
		asConfig, configErr := config.Parse("c.yaml", []byte(text))
		var said strings.Builder
		for _, err := range []error{fileErr, inlineErr, configErr} {
			if err != nil {
				said.WriteString(err.Error())
			}
		}
		for _, c := range []*config.Config{inFile, inline, asConfig} {
			if c != nil {
				require.NoError(t, c.Print(&said))
				said.WriteString(strings.Join(c.Warnings, "\n"))
			}
		}
		assert.NotContains(t, said.String(), "hunter2", text)
	}
}

func TestAPasswordThatYAMLWouldDropIsRefused(t *testing.T) {
	for _, value := range []string{"&b", "!!b", "b,c"} {
		_, err := config.Parse("c.yaml", []byte(objects("- {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: "+value+" }}")))
		require.Error(t, err, value)
		assert.Regexp(t, "^c.yaml:5: .*in quotes", err.Error())
	}
}
