package main

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is what the Go toolchain stamped into the binary: a tag, a pseudo-version with the commit, or "(devel)".
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Example: "  controlplane version -o json", Args: cobra.NoArgs}
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return output.print(cmd.OutOrStdout(), map[string]string{"version": version(), "go": runtime.Version()}, func(w io.Writer) error {
			_, err := fmt.Fprintln(w, "controlplane", version(), runtime.Version())
			return err
		})
	}
	return cmd
}
