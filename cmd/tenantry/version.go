package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/tenantry/tenantry/internal/app/inspect"
)

// version is set by the linker in a release build. Otherwise Go's own record is used.
var version string

type versionInfo struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func currentVersion() versionInfo {
	var recorded string
	if build, ok := debug.ReadBuildInfo(); ok {
		recorded = build.Main.Version
	}
	return versionInfo{cmp.Or(version, recorded, "(devel)"), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

func newVersionCommand() *cobra.Command {
	var f format
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  tenantry version -o json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd, f, currentVersion(), nil, func(p inspect.Printer, v versionInfo) {
				fmt.Fprintf(p.Out, "tenantry %s (%s, %s)\n", v.Version, v.Go, v.Platform)
			})
		},
	}
	f.addTo(cmd)
	return cmd
}
