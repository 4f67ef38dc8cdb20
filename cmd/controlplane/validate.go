package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"fairlead/pkg/ingress"
	"fairlead/pkg/model"
	"fairlead/pkg/source"
	"fairlead/pkg/validation"
)

// Scripts tell a verdict from a failure to reach one by these codes.
const (
	exitInvalid    = 1
	exitNotChecked = 2
)

type verdict struct {
	validation.Result
	Ingresses []ingress.Report `json:"ingresses,omitempty"`
}

func newValidateCommand() *cobra.Command {
	var paths []string
	var strict bool
	cmd := &cobra.Command{
		Use:   "validate -f PATH",
		Short: "Check configuration files without a cluster",
		Long: `Check files, folders or standard input as the admission webhook would, and compare the objects with each other.
For each Ingress, whatever its class, list which annotations carry over.

Exit status: 0 if all is valid, perhaps with warnings; 1 if not; 2 if the check could not run.`,
		Example: `  controlplane validate -f mesh/ -f gateway.yaml
  helm template shop ./chart | controlplane validate -f - --strict -o json
  kubectl get ingress -A -o yaml | controlplane validate -f -`,
	}
	cmd.Flags().StringArrayVarP(&paths, "filename", "f", nil, `a YAML or JSON file, a folder of them, or "-" for standard input (repeatable)`)
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// A shell turns -f *.yaml into one flag and further arguments.
		if paths = append(paths, args...); len(paths) == 0 {
			return exitError{exitNotChecked, fmt.Errorf("nothing to check: use %s", cmd.Use)}
		}
		var result verdict
		var err error
		result.Result, err = validation.CheckFiles(cmd.Context(), paths, cmd.InOrStdin(), func(objects []source.Change) (problems []model.Problem) {
			result.Ingresses, problems = ingress.Review(objects)
			return problems
		})
		if err == nil {
			err = output.print(cmd.OutOrStdout(), result, func(w io.Writer) error { return printVerdict(w, result) })
		}
		switch {
		case err != nil:
			return exitError{exitNotChecked, err}
		case result.Errors > 0, strict && result.Warnings > 0:
			return exitError{code: exitInvalid}
		}
		return nil
	}
	return cmd
}

func printVerdict(w io.Writer, result verdict) error {
	for _, report := range result.Ingresses {
		if _, err := fmt.Fprint(w, report); err != nil {
			return err
		}
	}
	for _, problem := range result.Problems {
		if _, err := fmt.Fprintf(w, "%s: %s\n", problem.Severity, problem); err != nil {
			return err
		}
	}
	_, err := fmt.Fprintf(w, "objects: %d, errors: %d, warnings: %d\n", result.Objects, result.Errors, result.Warnings)
	return err
}
