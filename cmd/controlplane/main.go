// Command controlplane is Fairlead: a control plane for Envoy, Istio's agent and proxyless gRPC.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	os.Exit(run(ctx, newRootCommand()))
}

// exitError ends the program with a code other than 1. Its error may be nil.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }

func run(ctx context.Context, root *cobra.Command) int {
	exit := exitError{code: 1}
	if exit.err = root.ExecuteContext(ctx); exit.err == nil {
		return 0
	}
	errors.As(exit.err, &exit)
	if exit.err != nil {
		fmt.Fprintln(root.ErrOrStderr(), "controlplane:", exit.err)
	}
	return exit.code
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "controlplane",
		Short:         "Fairlead serves a mesh to Envoy, Istio's agent and proxyless gRPC",
		Example:       "  controlplane serve --config-dir examples/quickstart",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{2, fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())}
	})
	root.AddCommand(
		newServeCommand(),
		newBootstrapCommand(),
		newTokenCommand(),
		newValidateCommand(),
		newVersionCommand(),
	)
	return root
}
