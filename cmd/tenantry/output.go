package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/tenantry/tenantry/internal/app/inspect"
)

// A format is the value of -o.
type format string

var formats = []string{"text", "json", "yaml"}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "FORMAT" }

func (f *format) Set(value string) error {
	if value == "table" || value == "wide" { // what kubectl's users type
		value = "text"
	}
	if !slices.Contains(formats, value) {
		return fmt.Errorf("use one of %s", strings.Join(formats, ", "))
	}
	*f = format(value)
	return nil
}

func (f *format) addTo(cmd *cobra.Command) {
	*f = "text"
	cmd.Flags().VarP(f, "output", "o", strings.Join(formats, ", "))
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

// show prints a result in the format, and its warnings on stderr.
func show[T any](cmd *cobra.Command, f format, result T, warnings []string, asText func(inspect.Printer, T)) error {
	warn(cmd, warnings)
	out := cmd.OutOrStdout()
	if f == "text" {
		asText(inspect.Printer{Out: out, Colour: takesColour(out), Now: time.Now()}, result)
		return nil
	}
	data, err := json.MarshalIndent(result, "", "  ")
	if data = escapeUnprintable(data); err == nil && f == "yaml" {
		data, err = yaml.JSONToYAML(data)
	}
	if err == nil {
		_, err = fmt.Fprintln(out, strings.TrimSpace(string(data)))
	}
	return err
}

func warn(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", inspect.Plain(warning))
	}
}

func takesColour(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// escapeUnprintable covers the controls above ASCII, which JSON allows and some terminals obey.
func escapeUnprintable(data []byte) (escaped []byte) {
	for _, r := range string(data) {
		if r == '\n' || unicode.IsPrint(r) || utf16.RuneLen(r) > 1 {
			escaped = append(escaped, string(r)...)
		} else {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		}
	}
	return escaped
}
